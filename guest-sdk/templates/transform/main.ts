// Prices each order, and drops those that are cancelled.

import { flatMapFunction, param, t } from "penstock";

export const total = flatMapFunction({
  input: t.record({ id: t.int, quantity: t.int, unit_cents: t.int, cancelled: t.bool.default(false) }),
  output: t.record({ id: t.int, cents: t.int }),
  fields: { tax_percent: param(t.int.default(0)) },

  flatMap(order, cx) {
    if (!order.cancelled) {
      const cents = Math.floor((order.quantity * order.unit_cents * (100 + this.tax_percent)) / 100);
      cx.emit({ id: order.id, cents });
    }
  },
});
