import { isUtf8 } from "node:buffer";

/** A tool's arguments as JSON. The daemon finds paths in it, and binds an approval to it. */
export function encode(value: unknown): string {
  if (value instanceof Uint8Array) {
    return new TextDecoder("utf-8", { fatal: true }).decode(value);
  }
  return typeof value === "string" ? value : JSON.stringify(value ?? null, plain);
}

/**
 * Names a function's arguments by their place, as far as its source plainly gives the names.
 * It takes a name such as `path` for the daemon to know that ".env" is one.
 */
export function parameters(work: (...args: never) => unknown): (place: number) => string {
  const textOrComment = /\/\*.*?\*\/|\/\/[^\n]*|(["'`])(?:\\.|(?!\1).)*\1/gs;
  const source = Function.prototype.toString.call(work).replace(textOrComment, "");
  const bare = /^(?:async\s+)?([\w$]+)\s*=>/.exec(source)?.[1];
  const list = (bare ?? outermost(source.slice(source.indexOf("(") + 1))).split(",");
  const rest = list.find((it) => it.includes("..."));
  return (place) => /[\w$]+/.exec(list[place] ?? rest ?? "")?.[0] ?? "";
}

/** The text up to the bracket that closes it, without what is in other brackets. */
function outermost(text: string): string {
  let [depth, kept] = [0, ""];
  for (const character of text) {
    depth += Number("([{".includes(character)) - Number(")]}".includes(character));
    if (depth < 0) break;
    kept += depth === 0 ? character : "";
  }
  return kept;
}

/** A misspelt key would otherwise pass in silence. */
export function refuseUnknown(owner: string, unknown: object): void {
  for (const name of Object.keys(unknown)) {
    throw new TypeError(`${owner} has no \`${name}\``);
  }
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
