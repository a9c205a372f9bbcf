export function obey(op: string): void {
  if (op === "fail") throw new RangeError("it was told to fail");
}
