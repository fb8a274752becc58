// The verdict on the run: where its time went, and what would help.

// Each part's field, its name, and its colour.
const TIME_PARTS = [
  ["queue", "Waiting in the queue", "requested"],
  ["start_up", "Start-up", "wanted"],
  ["loading", "Loading inputs", "running"],
  ["running", "Running", "good"],
  ["storing", "Storing results", "faint"],
  ["idle", "Idle", "line"],
];

function adviceList({ advice }) {
  return advice.map(({ text }) => {
    const [finding, rest] = firstSentence(text);
    return make("p.advice", make("b", finding), rest);
  });
}

function drawVerdict({ verdict }) {
  const { seconds, time, critical_path: path, without_tasks: pauses } = verdict;
  const columns = [
    ["Part", ([, name, colour]) => [swatch(palette[colour]), name]],
    ["Time", ([field]) => duration(time[field]), ".number"],
    ["Share", ([field]) => percent(time[field] / seconds), ".number"],
  ];
  const idleness = seconds > 1 && time.idle > 0.4 * seconds ? ` Threads were idle for ${percent(time.idle / seconds)} of the time.` : "";
  fill(byId("advice"), verdict.advice.length ? adviceList(verdict) : empty(`There is no clear cause to name.${idleness}`));
  fill(byId("time-spent"), !seconds ? empty("No task has been submitted yet.") : [
    make("p", `There were tasks for ${duration(seconds)}.`, pauses >= 1 && ` In between, there were none for ${duration(pauses)}.`),
    bar(...TIME_PARTS.map(([field, , colour]) => [time[field] / seconds, palette[colour]])),
    table(columns, TIME_PARTS),
  ]);
  const steps = [
    ["Kind", (kind) => [swatch(colourOf(kind.name)), kind.name], ".prose"],
    ["Tasks", (kind) => whole(kind.tasks), ".number"],
    ["Time", (kind) => duration(kind.seconds), ".number"],
  ];
  fill(byId("critical-path"), !path ? empty("No task has run yet.") : [
    make("p", `Unless its tasks get faster, the run cannot take less than ${duration(path.seconds)}. `,
      path.tasks > 1 ? `That is a chain of ${whole(path.tasks)} tasks, the longest being ` : "That is its longest task, ",
      make("span.key", path.longest.key), path.tasks > 1 && ` (${duration(path.longest.seconds)})`, "."),
    table(steps, path.kinds),
    path.is_partial && path.tasks > 1 && more("Only the first 100,000 tasks are counted."),
  ]);
}
