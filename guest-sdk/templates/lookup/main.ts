// Asks a database for each order's country. The job file holds the query.

import { asyncFunction, t } from "penstock";

export const locate = asyncFunction({
  input: t.record({ id: t.int, customer: t.int }),
  query: t.int,
  row: t.record({ country: t.string }),
  output: t.record({ id: t.int, country: t.string.optional() }),

  request: (order) => order.customer,

  complete(order, rows, cx) {
    cx.emit({ id: order.id, country: rows[0]?.country });
  },
});
