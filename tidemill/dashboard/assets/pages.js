// Each page, drawn from what the scheduler has told.

const charts = {
  workers: new LineChart("workers-chart", "Wanted, requested and running workers over time"),
  use: new LineChart("use-chart", "Core time held and core time used, added up over time"),
  rate: new LineChart("rate-chart", "Tasks finished each second"),
  backlog: new LineChart("backlog-chart", "Unfinished tasks over time"),
  stream: new StreamChart("stream-chart", "The tasks that each thread has run"),
};

const AT_CLOSING = "As they were when the cluster began to close.";
const COLUMNS = ["time", "wanted", "requested", "running", "unfinished", "finished", "used", "held"];
const columnsOf = (timeline) => Object.fromEntries(COLUMNS.map((name, i) => [name, timeline.map((p) => p[i])]));

function statePill(state) {
  const tones = {
    good: /^running$/i,
    waiting: /^(pending|starting|submitting|unconfirmed|configuring|queued|paused|leaving|stopping)$/i,
    bad: /fail|lost|timeout|memory|deadline|preempted/i,
  };
  const tone = Object.keys(tones).find((name) => tones[name].test(state));
  return make(tone ? `span.pill.${tone}` : "span.pill", state);
}

const moment = (story, time) => make("time", { title: date(story.started + time) }, stopwatch(time));

// Its first sentence is the answer.
function drawExplanation({ explanation, has_ended: hasEnded }) {
  const [, answer, rest] = explanation.match(/^(.*?\.(?=\s|$)|)(.*)$/s);
  fill(byId("explanation"), hasEnded && make("span.faint", "Just before the cluster closed: "), make("b", answer), rest);
  byId("explanation").hidden = !explanation;
}

function drawFigures({ now, pools, failed }) {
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
      failed > 0 && ", ", failed > 0 && make("span.bad", `${whole(failed)} failed`)),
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
  if (hasEnded) return `${whole(kind.unfinished)} not finished`;
  if (kind.left !== null) return `about ${roughly(kind.left)} left`;
  if (kind.running) return "running, time left unknown";
  return kind.is_runnable ? "waiting for a worker" : "waiting for inputs";
}

function kindList(story) {
  const item = (kind) => {
    const [total, colour] = [kind.finished + kind.failed + kind.unfinished, colourOf(kind.name)];
    return make("div.kind",
      make("span", swatch(colour), kind.name, kind.mean !== null && make("span.faint", ` · ${duration(kind.mean)} each`)),
      make("span.faint", `${whole(kind.finished)} / ${whole(total)} · `,
        kind.failed > 0 && make("span.bad", `${whole(kind.failed)} failed · `), outlook(kind, story.has_ended)),
      bar([kind.finished / total, colour], [kind.failed / total, palette.bad], [kind.running / total, colour, 0.4]));
  };
  const all = story.now.finished + story.failed + story.now.unfinished;
  const others = all - sum(story.kinds, (kind) => kind.finished + kind.failed + kind.unfinished);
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

// Over a second or more, since points can be very close together.
function rates({ time, finished }) {
  let from = 0;
  return time.map((_, index) => {
    const to = Math.min(index + 1, time.length - 1);
    while (from + 1 < to && time[to] - time[from + 1] >= 0.9) from++;
    return (finished[to] - finished[from]) / Math.max(0.5, time[to] - time[from]);
  });
}

function drawTasks(story) {
  const [line, now] = [columnsOf(story.timeline), story.now.time];
  const ended = story.spans.map(([lane, worker, kind, start, end, busy, tasks, failed]) => (
    { lane, worker, kind, start: start / 1e3, end: end / 1e3, seconds: busy / 1e3, tasks, failed }));
  const open = story.open_spans.map(([lane, worker, kind, start]) => (
    { lane, worker, kind, start: start / 1e3, end: now, seconds: now - start / 1e3, tasks: 1, isOpen: true }));
  const rows = story.is_partial ? "A row for each of the first 256 threads." : "A row for each thread of a worker.";
  fill(byId("stream-note"), `${rows} Quick tasks share a block, paler where the thread was less busy. Drag to zoom.`);
  charts.stream.draw(now, [...ended, ...open]);
  charts.rate.draw(line.time, [{ name: "Tasks a second", values: rates(line), colour: palette.good, filled: true }]);
  const backlog = { name: "Waiting, queued or running", values: line.unfinished, colour: palette.wanted, filled: true };
  charts.backlog.draw(line.time, [backlog], { wholeTicks: true });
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
  const load = [["Busy threads", (worker) => `${worker.busy} of ${worker.threads}`], ["CPU", cpu], ["Memory", memory]];
  const ending = [["Left at", (worker) => moment(story, worker.left)], ["Reason", (worker) => worker.reason, ".prose"]];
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

function drawErrors(story) {
  const item = ({ id, message, count, kind, dependents, first, last, key, worker, traceback }) =>
    make("details", { id: `error-${id}` },
      make("summary",
        make("b.bad", message.split("\n")[0].slice(0, 300)),
        make("span.faint", `${counted(count, "task")} of ${kind}`,
          dependents > 0 && `, and ${whole(dependents)} that needed ${count > 1 ? "them" : "it"}`,
          " · ", moment(story, first), stopwatch(last) !== stopwatch(first) && ` to ${stopwatch(last)}`,
          ` · ${count > 1 ? "first " : ""}${key}`, worker && ` on worker ${worker}`)),
      make("pre", traceback || message));
  fill(byId("errors"), story.errors.length ? story.errors.map(item) : empty("No task has failed."));
  if (story.errors.length && !drawErrors.hasOpened) {
    drawErrors.hasOpened = byId("errors").firstChild.open = true;
  }
}

const PAGES = new Map(Object.entries({
  scaling: drawScaling,
  decisions: drawDecisions,
  tasks: drawTasks,
  workers: drawWorkers,
  jobs: drawJobs,
  errors: drawErrors,
}));
