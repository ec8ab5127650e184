// Plays the conformance cases on its input, by the way that its argument names.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";

import * as palisade from "palisade";

const isSync = process.argv[2] === "sync";

class Failure extends Error {}

async function callFunction(given, result) {
  const work = (input) => {
    result.allowed = true;
    if (given.fails) {
      throw new Failure();
    }
    return input;
  };
  try {
    const returned = isSync
      ? palisade.guardSync(given.name, work)(given.arguments)
      : await palisade.guard(given.name, async (input) => work(input))(given.arguments);
    assert(returned === given.arguments && !given.fails);
  } catch (error) {
    if (!(error instanceof Failure)) {
      throw error;
    }
  }
}

async function play(it, [task, ...tasks], result) {
  if (task) {
    await palisade.task(task, () => play(it, tasks, result));
  } else if (it.guard) {
    await callFunction(it.guard, result);
  } else if (it.run) {
    const { status, stdout } = await palisade.run(it.run);
    Object.assign(result, { allowed: true, exit: status, stdout });
  } else {
    const given = [it.check ?? it.dry_run, { dryRun: "dry_run" in it }];
    Object.assign(result, isSync ? palisade.checkSync(...given) : await palisade.check(...given));
  }
}

for await (const line of createInterface(process.stdin)) {
  const it = JSON.parse(line);
  process.env.PALISADE_TIMEOUT = it.timeout ?? "";
  const result = { allowed: false };
  try {
    await play(it, it.tasks ?? [], result);
  } catch (error) {
    if (!(error instanceof palisade.PalisadeError)) {
      throw error;
    }
    const { verdict, rules, seq } = error.verdict ?? {};
    const isError = !(error instanceof palisade.Refused);
    Object.assign(result, { verdict, rules, seq, error: isError, message: error.message });
  }
  console.log(JSON.stringify(result));
}
