// The page of tasks: single ones by their keys, and all of them over time.

const MOST_FOUND = 50;
const STATUS_WORDS = { OK: "finished", error: "failed", processing: "sent to a worker", waiting: "waiting for inputs" };
const taskCharts = {
  stream: new StreamChart("stream-chart", "The tasks that each thread has run"),
  rate: new LineChart("rate-chart", "Tasks finished each second"),
  backlog: new LineChart("backlog-chart", "Unfinished tasks over time"),
};

// What was last looked up, and what the scheduler has answered.
const lookup = { text: "", answer: null };

const readRow = ([key, kind, worker, start, seconds, status, note]) => ({ key, kind, worker, start, seconds, status, note });

function taskTable(story, rows, withStatus) {
  const name = (row) => [make("span.key", row.key), row.note && make("div.note", row.note)];
  return table([
    ["Task", name, ".prose"],
    ...(withStatus ? [["State", (row) => statePill(STATUS_WORDS[row.status] ?? row.status)]] : []),
    ["Worker", (row) => row.worker],
    ["Began", (row) => row.start !== null && moment(story, row.start), ".number"],
    ["Time", (row) => row.seconds !== null && duration(row.seconds), ".number"],
  ], rows.map(readRow), true);
}

function drawFound(story) {
  const { text, answer } = lookup;
  const own = story.rows?.filter(([key]) => key.includes(text)).sort(([a], [b]) => (b === text) - (a === text));
  const rows = own ?? (answer?.text === text ? answer.rows : null);
  const limit = own && !story.has_all_runs ? " Only the latest 20,000 runs are kept here." : "";
  fill(byId("found"), text && [
    !rows && more("The scheduler has not answered."),
    rows?.length === 0 && more(`No task's key contains “${text}”. A task that was cancelled before it began leaves no record.${limit}`),
    rows?.length > 0 && taskTable(story, rows.slice(0, MOST_FOUND), true),
    rows?.length >= MOST_FOUND && more(`Only ${MOST_FOUND} are shown. Type more of the key.`),
    rows?.length > 0 && !own && more(`As at ${stopwatch(answer.time)}. Press Enter to look again.`),
  ]);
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
  const ended = story.spans.map(([thread, worker, kind, start, end, busy, tasks, failed, key, loss]) => (
    { thread, worker, kind, start: start / 1e3, end: end / 1e3, seconds: busy / 1e3, tasks, failed, key, loss }));
  const open = story.open_spans.map(([thread, worker, kind, start, key]) => (
    { thread, worker, kind, start: start / 1e3, end: now, seconds: now - start / 1e3, tasks: 1, key, isOpen: true }));
  const rows = story.is_partial ? "each of the first 256 threads" : "each thread";
  fill(byId("stream-note"), `A row for ${rows}, named by its worker, with # and its number if that has several. Quick tasks share a block. Drag to zoom.`);
  drawFound(story);
  fill(byId("longest"),
    story.longest.length ? taskTable(story, story.longest, false) : empty("No task is taking long."),
    story.has_ended && story.longest.length > 0 && more(AT_CLOSING));
  fill(byId("slowest"), story.slowest.length ? taskTable(story, story.slowest, false) : empty("No task has ended yet."));
  taskCharts.stream.draw(now, [...ended, ...open]);
  taskCharts.rate.draw(line.time, [{ name: "Tasks a second", values: rates(line), colour: palette.good, filled: true }]);
  const backlog = { name: "Waiting, queued or running", values: line.unfinished, colour: palette.wanted, filled: true };
  taskCharts.backlog.draw(line.time, [backlog], { wholeTicks: true });
}
