import { AsyncLocalStorage } from "node:async_hooks";
import { getEnvironmentData, setEnvironmentData } from "node:worker_threads";

/** Who is calling, as the program claims it. */
export interface Task {
  agent?: string | undefined;
  human?: string | undefined;
  scopes?: readonly string[] | undefined;
  session?: string | undefined;
}

type Entered = Task & { lineage: readonly string[] };

const FIELDS = ["agent", "human", "scopes", "session"];
const KEY = "palisade.task";

const storage = new AsyncLocalStorage<Entered>();
const inherited = getEnvironmentData(KEY) as { task: Entered } | undefined;

// `new Worker` copies this, and so runs the getter within its caller's task.
setEnvironmentData(KEY, {
  get task() {
    return currentTask();
  },
});

export function currentTask(): Entered {
  return storage.getStore() ?? inherited?.task ?? { lineage: [] };
}

/**
 * Claims the calls in `work`, and in the promises, timers and workers that it starts, for an agent.
 * What is left out is inherited from the task around it, whose agent joins the lineage.
 */
export function task<R>(given: Task, work: () => R): R {
  // A misspelt `session` or `agent` would go unclaimed.
  for (const name of Object.keys(given).filter((it) => !FIELDS.includes(it))) {
    throw new TypeError(`a Task has no \`${name}\``);
  }
  const outer = currentTask();
  const { agent = outer.agent, human = outer.human } = given;
  const { scopes = outer.scopes, session = outer.session } = given;
  const parent = outer.agent === undefined || outer.agent === agent ? [] : [outer.agent];
  const lineage = [...outer.lineage, ...parent];
  return storage.run({ agent, human, scopes, session, lineage }, work);
}
