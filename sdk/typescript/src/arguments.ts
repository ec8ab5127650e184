import { isUtf8 } from "node:buffer";

/** A tool's arguments as JSON. The daemon finds paths in it, and binds an approval to it. */
export function encode(value: unknown): string {
  return typeof value === "string" ? value : JSON.stringify(value ?? null, plain);
}

/**
 * The names of a function's parameters, as far as its source plainly gives them.
 * It takes a name such as `path` for the daemon to know that ".env" is one.
 */
export function parameters(work: (...args: never) => unknown): (string | undefined)[] {
  const source = Function.prototype.toString.call(work).replace(/\/\*.*?\*\/|\/\/[^\n]*/gs, "");
  const found = /^(?:async\s+)?([\w$]+)\s*=>|^[^(]*\(([^(){}[\]"'`]*)/.exec(source);
  return (found?.[1] ?? found?.[2] ?? "").split(",").map((it) => /[\w$]+/.exec(it)?.[0]);
}

/** Spells out what `JSON.stringify` would drop or refuse. */
function plain(this: Record<string, unknown>, key: string, value: unknown): unknown {
  // `value` has been through `toJSON`, which turns a Buffer that holds a path into numbers.
  const given = this[key];
  if (given instanceof Uint8Array) {
    const bytes = Buffer.from(given);
    return bytes.toString(isUtf8(bytes) ? "utf8" : "base64");
  }
  if (typeof value === "string") {
    // Half a character, as `slice` may leave, becomes what Node would write for it.
    return value.replace(/\p{Surrogate}/gu, "\uFFFD");
  }
  if (value instanceof Map) {
    return Array.from(value, ([name, item]: [unknown, unknown]) => ({ [String(name)]: item }));
  }
  if (value instanceof Set) {
    return Array.from<unknown>(value);
  }
  if (typeof value === "bigint" || (typeof value === "number" && !Number.isFinite(value))) {
    return String(value);
  }
  if (typeof value === "object" && value !== null && !Array.isArray(value)) {
    // In order, so that a retry matches its approval however the model lays it out.
    return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
  }
  return value;
}
