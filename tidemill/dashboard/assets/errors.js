// The page of errors.

const LONGEST_HEADLINE = 400;

function errorGroup(story, group) {
  const { id, message, count, retried, kind, dependents, first, last, place, traceback, tasks } = group;
  const [line] = message.split("\n");
  const counts = [
    count > 0 && `${counted(count, "task")} failed`,
    retried > 0 && `${counted(retried, "run")} ${group.name === "Lost" ? "lost" : "retried"}`,
    dependents > 0 && `${whole(dependents)} more needed ${count > 1 ? "them" : "it"}`,
  ];
  const columns = [
    ["Task", ([key]) => make("span.key", key), ".prose"],
    ...(group.is_varied ? [["Message", ([, , own]) => own, ".prose"]] : []),
    ["Worker", ([, worker]) => worker],
    ["Outcome", ([, , , wasRetried]) => (!wasRetried ? "failed" : group.name === "Lost" ? "lost" : "retried")],
    ["At", ([, , , , time]) => moment(story, time), ".number"],
  ];
  const keys = [...new Set(tasks.map(([key]) => key))];
  return make("details", { id: `error-${id}` },
    make("summary",
      make("b.bad", line.length > LONGEST_HEADLINE ? `${line.slice(0, LONGEST_HEADLINE)}…` : line),
      group.is_varied && " and similar messages",
      make("span.faint", `${present(counts).join(", ")} · ${kind} · `,
        moment(story, first), stopwatch(last) !== stopwatch(first) && ` to ${stopwatch(last)}`, place && ` · ${place}`),
      make("span.faint", keys.slice(0, 3).join(", "), keys.length > 3 && ", …")),
    (traceback || message !== group.name) && make("pre", { tabindex: 0 }, traceback || message),
    table(columns, tasks, true),
    count + retried > tasks.length && more(`And ${whole(count + retried - tasks.length)} more. Look any of them up on the Tasks page.`));
}

function drawErrors(story, latest) {
  const isBehind = latest.error_count > story.error_count;
  fill(byId("errors"),
    story.errors.map((group) => errorGroup(story, group)),
    isBehind && more("There have been more errors, which this page has not received."),
    !isBehind && !story.errors.length && empty("No task has failed."),
    story.is_redacted && story.errors.length > 0 && more("This report leaves out messages and source lines."));
  if (story.errors.length && !drawErrors.hasOpened) {
    drawErrors.hasOpened = byId("errors").firstChild.open = true;
  }
}
