/** What the daemon says of a call. */
export interface Verdict {
  /** Go by this: an approval or monitor mode lets other verdicts than `allow` through. */
  readonly allowed: boolean;
  readonly verdict: "allow" | "ask" | "deny";
  readonly mode: "enforce" | "monitor";
  readonly rules: readonly string[];
  /** The refusal, for a model or a person. Empty if the call is allowed. */
  readonly message: string;
  /** Its record, and the number for `palisade approve`. `null` after a dry run. */
  readonly seq: number | null;
  /** Broken policy edits that the daemon did not take. */
  readonly warnings: readonly string[];
}

/** The tool did not run. Unless this is a `Refused`, no verdict could be had. */
export class PalisadeError extends Error {
  override name = "PalisadeError";
}

/** Policy denied the call, or it waits for approval. */
export class Refused extends PalisadeError {
  override name = "Refused";

  constructor(readonly verdict: Verdict) {
    super(verdict.message);
  }
}
