// What is at the top of every page, and the pages about the cluster's size, workers and jobs.

const charts = {
  workers: new LineChart("workers-chart", "Wanted, requested and running workers over time"),
  use: new LineChart("use-chart", "Core time held and core time used, added up over time"),
};

const AT_CLOSING = "As they were when the cluster began to close.";
const COLUMNS = ["time", "wanted", "requested", "running", "unfinished", "finished", "used", "held"];
const columnsOf = (timeline) => Object.fromEntries(COLUMNS.map((name, i) => [name, timeline.map((p) => p[i])]));

function statePill(state) {
  const tones = {
    good: /^(running|finished)$/i,
    waiting: /^(pending|starting|submitting|unconfirmed|configuring|queued|paused|leaving|stopping)$/i,
    bad: /fail|lost|timeout|memory|deadline|preempted/i,
  };
  const tone = Object.keys(tones).find((name) => tones[name].test(state));
  return make(tone ? `span.pill.${tone}` : "span.pill", state);
}

const moment = (story, time) => make("time", { title: date(story.started + time) }, stopwatch(time));

// The answer, and the rest.
const firstSentence = (text) => text.match(/^(.*?\.(?=\s|$)|)(.*)$/s).slice(1);

function drawExplanation({ explanation, has_ended: hasEnded }) {
  const [answer, rest] = firstSentence(explanation);
  fill(byId("explanation"), hasEnded && make("span.faint", "Just before the cluster closed: "), make("b", answer), rest);
  byId("explanation").hidden = !explanation;
}

function drawFigures({ now, pools, failed, cancelled }) {
  const figure = (label, value, ...notes) =>
    make("div.card.figure", make("span.faint", label), make("b", value), make("span.faint", notes));
  const [unit, unitName] = coreUnit(now.held);
  const priced = pools.filter((pool) => pool.cost !== null);
  const held = amount(now.held / unit);
  const unpriced = pools.some((pool) => pool.cost === null && pool.core_seconds) ? "of pools with a price" : `for ${held} ${unitName}`;
  fill(
    byId("figures"),
    figure("Workers", whole(now.running), `${whole(now.wanted)} wanted, ${whole(Math.max(0, now.requested - now.running))} on the way`),
    figure("Tasks finished", whole(now.finished), `${whole(now.unfinished)} to go`,
      failed > 0 && ", ", failed > 0 && make("span.bad", `${whole(failed)} failed`),
      cancelled > 0 && `, ${whole(cancelled)} cancelled`),
    figure("Core time used by tasks", now.held ? percent(now.used / now.held) : "–",
      now.held ? `of the ${held} ${unitName} held` : "no job has started yet"),
    priced.length
      ? figure("Cost", amount(sum(priced, (pool) => pool.cost)), unpriced)
      : figure("Run time", roughly(now.time), "since the start"),
  );
}

const readDecision = ([time, pool, before, after, reason]) => ({ time, pool, before, after, reason });
const signOf = ({ before, after }) => (after > before ? "▲" : "▼");
const changeOf = ({ before, after }) => `${whole(before)} → ${counted(after, "worker")}`;

function decisionList(story, most = Infinity) {
  const item = (decision) =>
    make("div.decision",
      make("div",
        make(decision.after > decision.before ? "span.up" : "span.down", signOf(decision)),
        make("b", changeOf(decision)),
        story.pools.length > 1 && make("span.pill", decision.pool),
        moment(story, decision.time)),
      make("p", decision.reason));
  const items = story.decisions.slice(-most).map(readDecision).reverse().map(item);
  return items.length ? items : empty("The size has not changed yet. Each change will be listed here, with its reason.");
}

function outlook(kind, hasEnded) {
  if (!kind.unfinished) return "done";
  if (kind.overdue !== null && !hasEnded) return `time left unknown: one has run for ${roughly(kind.overdue)}`;
  if (hasEnded) return `${whole(kind.unfinished)} not finished`;
  if (kind.left !== null) return `about ${roughly(kind.left)} left`;
  if (kind.running) return "running, time left unknown";
  return kind.is_runnable ? "waiting for a worker" : "waiting for inputs";
}

function kindList(story) {
  const totalOf = (kind) => kind.finished + kind.failed + kind.cancelled + kind.unfinished;
  const item = (kind) => {
    const [total, colour] = [totalOf(kind), colourOf(kind.name)];
    const failed = kind.failed > 0 && make("span.bad", `${whole(kind.failed)} failed`);
    const mishaps = present([failed, kind.cancelled > 0 && `${whole(kind.cancelled)} cancelled`]);
    const counts = kind.unfinished || !mishaps.length
      ? [`${whole(kind.finished)} / ${whole(total)}`, ...mishaps, outlook(kind, story.has_ended)].flatMap((each) => [" · ", each])
      : [`${whole(kind.finished)} done`, ...mishaps].flatMap((each) => [", ", each]);
    return make("div.kind",
      make("span", swatch(colour), kind.name, kind.mean !== null && make("span.faint", ` · ${duration(kind.mean)} each`)),
      make("span.faint", counts.slice(1)),
      bar([kind.finished / total, colour], [kind.failed / total, palette.bad], [kind.cancelled / total, palette.held],
        [kind.running / total, colour, 0.4]));
  };
  const all = story.now.finished + story.failed + story.cancelled + story.now.unfinished;
  const others = all - sum(story.kinds, totalOf);
  if (!all) return empty("No task has been submitted yet.");
  return [...story.kinds.map(item), others > 0 && more(`And ${counted(others, "task")} of other kinds.`)];
}

function drawScaling(story) {
  const line = columnsOf(story.timeline);
  const marks = story.decisions.map(readDecision).map((decision) => ({
    time: decision.time,
    sign: signOf(decision),
    colour: decision.after > decision.before ? palette.running : palette.requested,
    text: `${changeOf(decision)}. ${decision.reason}`,
  }));
  fill(byId("latest-decisions"), decisionList(story, 30));
  fill(byId("all-decisions"), story.decision_count > 1 && `Show all ${whole(story.decision_count)}`);
  fill(byId("first-advice"), adviceList(story.verdict));
  byId("first-advice").parentElement.hidden = !story.verdict.advice.length;
  fill(byId("kinds"), kindList(story));
  const which = marks.length < story.decision_count ? `${whole(marks.length)} of the changes of size` : "Changes of size";
  const [unit, unitName] = coreUnit(story.now.held);
  const pools = [
    ["Pool", (pool) => pool.name],
    ["Workers", (pool) => whole(pool.running), ".number"],
    [`Held (${unitName})`, (pool) => amount(pool.core_seconds / unit), ".number"],
    ["Cost", (pool) => (pool.cost === null ? "–" : amount(pool.cost)), ".number"],
  ];
  fill(byId("pools"), story.pools.length > 1 && table(pools, story.pools));
  charts.workers.draw(line.time, [
    { name: "Wanted", values: line.wanted, colour: palette.wanted, dashed: true },
    { name: "Requested", values: line.requested, colour: palette.requested },
    { name: "Running", values: line.running, colour: palette.running, filled: true, width: 2.5 },
  ], { marks, wholeTicks: true, unit: marks.length ? `▲▼ ${which}` : "" });
  charts.use.draw(line.time, [
    { name: "Held by jobs", values: line.held.map((each) => each / unit), colour: palette.held, filled: true, sloped: true },
    { name: "Used by tasks", values: line.used.map((each) => each / unit), colour: palette.good, filled: true, sloped: true },
  ], { unit: `in ${unitName}` });
}

function drawDecisions(story) {
  const thinned = story.decision_count - story.decisions.length;
  fill(byId("decisions"), decisionList(story), thinned > 0 && more(`${whole(thinned)} older changes are left out.`));
}

function drawWorkers(story) {
  const { workers, departed, events, now } = story;
  const cpu = ({ cpu, threads }) => make("div.meter.short", bar([cpu / threads, palette.running]), percent(cpu));
  const most = Math.max(1, ...workers.map((worker) => worker.memory));
  const memory = ({ memory, memory_limit: limit }) =>
    make("div.meter",
      bar([memory / (limit || most), limit && memory > 0.8 * limit ? palette.bad : palette.wanted]),
      size(memory) + (limit ? ` of ${size(limit)}` : ""));
  const who = [
    ["Name", (worker) => worker.name],
    ["Host", (worker) => worker.host],
    ["State", (worker) => statePill(worker.state.replace("closing_gracefully", "leaving"))],
  ];
  const peak = ["Peak memory", (worker) => worker.peak_memory > 0 && size(worker.peak_memory), ".number"];
  const load = [["Busy threads", (worker) => `${worker.busy} of ${worker.threads}`], ["CPU", cpu], ["Memory", memory], peak];
  const ending = [peak, ["Left at", (worker) => moment(story, worker.left)], ["Reason", (worker) => worker.reason, ".prose"]];
  fill(byId("workers"),
    workers.length ? table([...who, ...load], workers) : empty("No worker is connected."),
    now.running > workers.length && more(`And ${whole(now.running - workers.length)} more.`),
    story.has_ended && workers.length > 0 && more(AT_CLOSING));
  fill(byId("departed"), table([...who, ...ending], departed));
  fill(byId("events"), table([["Time", ([time]) => moment(story, time)], ["Event", ([, text]) => text, ".prose"]], events));
  byId("departed").parentElement.hidden = !departed.length;
  byId("events").parentElement.hidden = !events.length;
}

function drawJobs({ jobs, job_count: count, has_ended: hasEnded }) {
  const columns = [
    ["Job", (job) => job.id || job.name],
    ["Pool", (job) => job.pool],
    ["State", (job) => statePill(job.state)],
    ["Reason", (job) => job.reason, ".prose"],
    ["Cores", (job) => whole(job.cores), ".number"],
    ["Since submission", (job) => roughly(job.age), ".number"],
    ["Walltime left", (job) => job.left !== null && duration(Math.round(job.left)), ".number"],
  ];
  fill(byId("jobs"),
    jobs.length ? table(columns, jobs) : empty("No job has been submitted yet. A job starts one or more workers, on this machine or through a batch system."),
    count > jobs.length && more(`And ${whole(count - jobs.length)} more.`),
    hasEnded && jobs.some((job) => !job.has_ended) && more(AT_CLOSING));
}
