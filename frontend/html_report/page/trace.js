// Finds a program's steps in a trace from `dist-run --trace`.

// As in passes/planner/simulator/prediction.h.
const SPAN = { call: 0, compute: 1, wait: 2, transfer: 3 };

/** By rank. Each call has its own event first, and then one for each instruction. */
function callsOfTrace(trace) {
  if (!Array.isArray(trace?.traceEvents)) throw new Error("it has no traceEvents");
  const calls = new Map();
  for (const event of trace.traceEvents) {
    if (event?.cat === "task") {
      if (!calls.has(event.tid)) calls.set(event.tid, []);
      calls.get(event.tid).push([event]);
    } else if (event?.cat === "compute" || event?.cat === "communication") {
      calls.get(event.tid)?.at(-1).push(event);
    }
  }
  return calls;
}

/** Evaluations may lie between the steps, and the trace may end within one. */
function wholeSteps(calls, expected) {
  const matches = ({ task, microBatch }, call) =>
    call[0].args?.task === task.name && call[0].args.micro_batch === microBatch &&
    call.length === 1 + task.instructions;
  const steps = [];
  for (let at = 0; at + expected.length <= calls.length;) {
    const isStep = expected.every((call, index) => matches(call, calls[at + index]));
    if (isStep) steps.push(calls.slice(at, at + expected.length));
    at += isStep ? expected.length : 1;
  }
  return steps;
}

function spanOfEvent(event, task, origin) {
  const isWait = event.cat === "communication" && /^wait /.test(event.name);
  return {
    kind: event.cat === "task" ? SPAN.call : isWait ? SPAN.wait : SPAN.compute,
    task,
    name: event.cat === "task" ? task.name : String(event.name).replace(/^wait /, ""),
    location: String(event.args?.location ?? ""),
    microBatch: event.args?.micro_batch,
    begin: (event.ts - origin) * 1000,
    duration: event.dur * 1000,
  };
}

class Measurement {
  /** Throws if the trace has no whole step of the program. */
  constructor(trace, classes) {
    const calls = callsOfTrace(trace);
    this.ranks = [];
    for (const rank of calls.keys()) {
      if (!classes.some((each) => each.ranks.includes(rank))) {
        throw new Error(`it has a rank ${rank}, which this program lacks`);
      }
    }
    for (const rankClass of classes) {
      const expected = rankClass.calls.filter((call) => call.task.instructions > 0);
      if (!expected.length) continue;
      for (const rank of rankClass.ranks) {
        if (!calls.has(rank) && rank !== rankClass.ranks[0]) continue;
        const steps = wholeSteps(calls.get(rank) ?? [], expected);
        if (!steps.length) throw new Error(`it has no whole step of this program on rank ${rank}`);
        this.ranks.push({ rank, rankClass, expected, steps });
      }
    }
    this.stepsBefore = trace.steps_before ?? 0;
    this.stepCount = this.ranks.length && Math.min(...this.ranks.map((own) => own.steps.length));
    if (!this.stepCount) throw new Error("this program runs no instruction");
    this.choose(this.stepCount - 1);
  }

  /** Sets `lanes` and `duration` to those of a step. */
  choose(step) {
    this.step = step;
    const origin = Math.min(...this.ranks.map((own) => own.steps[step][0][0].ts));
    this.lanes = this.ranks.map(({ rank, rankClass, expected, steps }) => ({
      rank,
      rankClass,
      spans: steps[step].flatMap((events, call) =>
        events.map((event) => spanOfEvent(event, expected[call].task, origin))),
    }));
    this.duration = largest(this.lanes.map(({ spans }) => spans.at(-1).begin + spans.at(-1).duration));
  }
}
