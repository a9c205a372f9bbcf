// Raises an alert for each payment that leaves its user over a limit.

import { keyedProcessFunction, param, t, valueState } from "penstock";

export const overspend = keyedProcessFunction({
  key: t.string,
  input: t.record({ cents: t.int }),
  output: t.record({ user: t.string, spent: t.int }),
  fields: {
    limit: param(t.int.default(10_000)),
    spent: valueState(t.int, { ttl: "24h" }),
  },

  processElement(payment, cx) {
    const spent = (this.spent.get() ?? 0) + payment.cents;
    this.spent.set(spent);
    if (spent > this.limit) {
      cx.emit({ user: cx.key, spent });
    }
  },
});
