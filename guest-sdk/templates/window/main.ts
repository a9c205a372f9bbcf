// Counts each page's views and bytes. The job file says over which windows.

import { aggregateFunction, t } from "penstock";

export const countViews = aggregateFunction({
  key: t.string,
  input: t.record({ bytes: t.int }),
  accumulator: t.record({ views: t.int, bytes: t.int }),
  output: t.record({ page: t.string, minute: t.timestamp, views: t.int, bytes: t.int }),

  createAccumulator: () => ({ views: 0, bytes: 0 }),
  add: (totals, view) => ({ views: totals.views + 1, bytes: totals.bytes + view.bytes }),
  merge: (totals, other) => ({ views: totals.views + other.views, bytes: totals.bytes + other.bytes }),

  result(window, totals, cx) {
    cx.emit({ page: window.key, minute: window.start, ...totals });
  },
});
