// The flame graph. Each box is a button, and choosing one widens it to the page.

const flame = { path: [] }; // The names that lead to the chosen box, which outlast new samples.
const BOX_HEIGHT = 22;

// They come a level at a time, so a box's caller is the last one above it that begins before it.
function readBoxes(rows) {
  const boxes = rows.map(([depth, start, seconds, name, place]) => ({ depth, start, seconds, name, place }));
  const levels = [];
  for (const box of boxes) {
    box.caller = levels[box.depth - 1]?.findLast((each) => each.start <= box.start + 1e-6);
    box.path = [...(box.caller?.path ?? []), `${box.name} ${box.place.replace(/\d+$/, "")}`];
    (levels[box.depth] ??= []).push(box);
  }
  return boxes;
}

const leadsTo = (path, longer) => path.every((name, index) => name === longer[index]);

function drawProfile(story) {
  const boxes = (flame.boxes = readBoxes(story.flame_graph));
  const total = sum(boxes.filter((box) => !box.depth), (box) => box.seconds);
  const chosen = boxes.find((box) => box.depth === flame.path.length - 1 && leadsTo(box.path, flame.path));
  const { start, seconds, path } = chosen ?? { start: 0, seconds: total, path: [] };
  const facts = (box) => `${duration(box.seconds)}, ${percent(box.seconds / total)} of all samples`;
  const button = (box, index) => {
    const [left, width] = box.path.length < path.length ? [0, 1] : [(box.start - start) / seconds, box.seconds / seconds];
    const tint = `color-mix(in srgb, ${colourOf(box.path[0].trimEnd())} ${box.depth ? 25 + 10 * (box.depth % 2) : 55}%, var(--card))`;
    const style = `left:${100 * left}%;width:${100 * width}%;top:${box.depth * BOX_HEIGHT}px;background:${tint}`;
    const label = `${box.name}: ${facts(box)}`;
    return make("button", { value: index, style, title: label, "aria-label": label, "aria-pressed": box === chosen }, box.name);
  };
  const isShown = (box) => leadsTo(box.path, path) || leadsTo(path, box.path);
  const depth = 1 + Math.max(-1, ...boxes.filter(isShown).map((box) => box.depth));
  const isLive = story.has_ended === undefined;
  byId("flame").style.height = `${depth * BOX_HEIGHT}px`;
  fill(byId("flame"), boxes.map((box, index) => isShown(box) && button(box, index)));
  fill(byId("flame-note"),
    boxes.length > 0 && "The top row has the kinds of task, and below each function are those that it calls. Choose a box to widen it, and again to go back. ",
    isLive && "Tasks are sampled while this page is open.");
  fill(byId("flame-detail"),
    chosen && [make("b", chosen.name), `: ${facts(chosen)}. `, make("span.faint", chosen.place)],
    !chosen && boxes.length > 0 && `${duration(total)} of tasks have been sampled.`,
    !boxes.length && empty(isLive ? "No task has been sampled yet." : "No task was sampled. Call client.profile() before the work, or use performance_report."));
}

function showBox(button) {
  const index = button.value;
  flame.path = button.getAttribute("aria-pressed") === "true" ? [] : flame.boxes[index].path;
  stretch.onChange();
  byId("flame").querySelector(`[value="${index}"]`)?.focus(); // The buttons have been reused.
}
