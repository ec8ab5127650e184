"""Each call names, as its tool, the way by which it left the task."""

import textwrap

from sdk_rig import claims_by_tool

LEAD = {"agent": "lead", "human": "ada"}
PYTHON = """
    import asyncio, threading
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    def call(way):
        palisade.check({"action": {"type": "read", "path": "notes.txt"}, "tool": way})
"""


def python(agents, source):
    agents.python(textwrap.dedent(PYTHON) + textwrap.dedent(source))


def test_a_task_follows_threads(home, agents):
    python(
        agents,
        """
        class Subclass(threading.Thread):
            def run(self):
                call("subclass")
                with palisade.task(agent="helper"):
                    finish(threading.Timer(0, call, ["nested"]))

        def finish(thread):
            thread.start()
            thread.join()

        with palisade.task(agent="lead", human="ada"):
            finish(threading.Thread(target=call, args=["thread"]))
            finish(Subclass())
        finish(threading.Thread(target=call, args=["after"]))
        """,
    )
    assert claims_by_tool(home) == {
        "thread": LEAD,
        "subclass": LEAD,
        "nested": {"agent": "helper", "human": "ada", "lineage": ["lead"]},
        "after": {},
    }


def test_a_job_has_the_task_that_submitted_it_and_not_its_workers(home, agents):
    python(
        agents,
        """
        for name, kind in {"process": ProcessPoolExecutor, "thread": ThreadPoolExecutor}.items():
            with kind(1) as pool:
                with palisade.task(agent="lead", human="ada"):
                    pool.submit(call, f"{name} first").result()
                with palisade.task(agent="other"):
                    list(pool.map(call, [f"{name} second"]))
                pool.submit(call, way=f"{name} after").result()
        """,
    )
    expected = {"first": LEAD, "second": {"agent": "other"}, "after": {}}
    assert claims_by_tool(home) == {
        f"{kind} {turn}": it for kind in ("process", "thread") for turn, it in expected.items()
    }


def interleaved(*ways):
    return {
        f"{agent} {way}": {"agent": agent, "human": "ada", "lineage": ["lead"]}
        for agent in "ab"
        for way in ways
    }


def test_asyncio_tasks_that_interleave_keep_their_own(home, agents):
    python(
        agents,
        """
        async def work(agent, both):
            with palisade.task(agent=agent):
                await both.wait()
                guarded = palisade.guard(asyncio.sleep, name=f"{agent} task")
                await asyncio.create_task(guarded(0))
                await asyncio.get_running_loop().run_in_executor(None, call, f"{agent} executor")

        @palisade.task(agent="lead")
        async def main():
            both = asyncio.Barrier(2)
            await asyncio.gather(work("a", both), work("b", both))

        palisade.task(human="ada")(asyncio.run)(main())
        """,
    )
    assert claims_by_tool(home) == interleaved("task", "executor")


def test_promises_that_interleave_keep_their_own(home, agents):
    agents.node("""
        const work = (agent) => palisade.task({ agent }, async () => {
          await palisade.guard(`${agent} first`, () => {})();
          await new Promise((done) => setTimeout(palisade.guardSync(`${agent} timer`, done)));
          await Promise.resolve().then(palisade.guard(`${agent} then`, () => {}));
        });
        const both = () => Promise.all(["a", "b"].map(work));
        await palisade.task({ agent: "lead", human: "ada" }, both);
        await palisade.guard("after", () => {})();
    """)
    assert claims_by_tool(home) == interleaved("first", "timer", "then") | {"after": {}}


def test_a_task_follows_worker_threads(home, agents):
    agents.node("""
        import { once } from "node:events";
        import { Worker, workerData } from "node:worker_threads";

        const self = new URL(import.meta.url);
        const start = (way) => once(new Worker(self, { workerData: way }), "exit");
        if (workerData) {
          palisade.guardSync(workerData, () => {})();
        } else {
          await palisade.task({ agent: "lead", human: "ada" }, () => start("worker"));
          await start("after");
          assert.throws(() => palisade.task({ agnet: "lead" }, () => {}), /agnet/);
        }
        if (workerData === "worker") {
          await palisade.task({ agent: "helper" }, () => start("nested"));
        }
    """)
    assert claims_by_tool(home) == {
        "worker": LEAD,
        "nested": {"agent": "helper", "human": "ada", "lineage": ["lead"]},
        "after": {},
    }
