// Shows the page that the address names: from the story that a report carries, or else live.

const PAUSE_MS = 1000;
const REST_PER_WORK = 60; // The browser may share its cores with the workers.
const HECTIC_TASKS_A_SECOND = 2000; // From here on the scheduler's own speed matters.
const OVERDUE_MS = 10000;
const LONGEST_RETRY_MS = 15000;
const CLUSTER_CLOSED = 4000;
const RANGES = [["Whole run", Infinity], ["5 min", 300], ["30 s", 30]];
// Pages out of sight are fetched now and then, in case the scheduler is killed. The profile is
// not, since asking for it starts the sampling.
const KEPT_FRESH = ["errors", "scaling", "workers", "jobs", "tasks", "verdict", "decisions"];
const STALE_SECONDS = 30;

const PAGES = new Map(Object.entries({
  scaling: drawScaling,
  decisions: drawDecisions,
  tasks: drawTasks,
  verdict: drawVerdict,
  profile: drawProfile,
  workers: drawWorkers,
  jobs: drawJobs,
  errors: drawErrors,
}));

let everything = JSON.parse(byId("story").textContent); // A report's, or a closing cluster's.
const frames = new Map(); // Until then, the latest of each page.
let latest = null; // And the latest of all.
let isCutOff = false;

const pageName = () => (PAGES.has(location.hash.slice(1)) ? location.hash.slice(1) : everything?.first_page ?? "scaling");

function draw() {
  const name = pageName();
  const [story, newest] = [everything ?? frames.get(name), everything ?? latest];
  for (const link of document.querySelectorAll("nav a")) {
    if (link.hash === `#${name === "decisions" ? "scaling" : name}`) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  for (const each of PAGES.keys()) byId(`page-${each}`).hidden = each !== name || !story;
  drawNotice(story);
  if (!newest) return;
  const title = `${newest.title} · Tidemill`;
  if (document.title !== title) document.title = title;
  fill(byId("title"), newest.title);
  fill(byId("failed"), brief(newest.failed));
  byId("failed").hidden = !newest.failed;
  for (const group of document.querySelectorAll(".ranges")) {
    const isOn = (seconds) => !stretch.chosen && stretch.last === seconds;
    fill(group, RANGES.map(([label, seconds]) => make("button", { value: seconds, "aria-pressed": isOn(seconds) }, label)));
  }
  (story?.kinds ?? frames.get("scaling")?.kinds)?.forEach((kind) => colourOf(kind.name));
  drawExplanation(newest);
  drawFigures(newest);
  if (story) PAGES.get(name)(story, newest);
}

function drawNotice(story) {
  const at = ({ started, now }) => date(started + now.time);
  const hasClosed = Boolean(connection && everything);
  const age = story ? `This page is as it was at ${at(story)}` : "This page has not been received";
  const trouble = latest
    ? `The scheduler does not answer, and may have been killed. ${age}.`
    : "The page cannot reach the scheduler. If there is a proxy in between, it must pass WebSockets on.";
  byId("closed").hidden = !hasClosed;
  byId("trouble").hidden = hasClosed || !isCutOff;
  fill(byId("closed"), hasClosed && `The cluster closed at ${at(everything)}. Every page shows its final state, until you reload.`);
  fill(byId("trouble"), !hasClosed && isCutOff && trouble);
}

function showConnection(text, tone) {
  fill(byId("connection"), text);
  byId("connection").className = `pill ${tone}`;
}

// Asks for one frame at a time, and only while someone can see it.
class Connection {
  constructor() {
    this.retry = PAUSE_MS / 2;
    this.open();
  }

  open() {
    const address = new URL(`live${location.search}`, location.href);
    address.protocol = location.protocol.replace("http", "ws");
    this.isAsking = false;
    this.socket = new WebSocket(address);
    this.socket.onopen = () => this.ask();
    this.socket.onmessage = ({ data }) => this.receive(data);
    this.socket.onclose = ({ code }) => this.lose(code);
  }

  send(text) {
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(text);
    return this.socket.readyState === WebSocket.OPEN;
  }

  ask(name = pageName()) {
    if (this.isAsking || document.hidden || !this.send(name)) return;
    this.isAsking = true;
    this.later(OVERDUE_MS, () => showConnection("Scheduler is busy", "waiting"));
  }

  receive(data) {
    const began = performance.now();
    const frame = JSON.parse(data);
    if (frame.page === "found") lookup.answer = frame;
    else if (frame.page === "everything") everything = frame.now ? frame : null;
    else return this.receivePage(frame, began);
    draw();
  }

  receivePage(frame, began) {
    const before = frames.get(frame.page)?.now ?? frame.now;
    const isHectic = frame.now.finished - before.finished > HECTIC_TASKS_A_SECOND * (frame.now.time - before.time);
    frames.set(frame.page, frame);
    if (frame.started !== latest?.started || frame.now.time >= latest.now.time) latest = frame;
    [this.isAsking, this.retry, isCutOff] = [false, PAUSE_MS / 2, false];
    try {
      showConnection("Live", "good");
      if (frame.page === pageName()) draw();
    } finally {
      const pause = Math.min(5 * PAUSE_MS, Math.max((isHectic ? 2 : 1) * PAUSE_MS, REST_PER_WORK * (performance.now() - began)));
      if (frame.page === pageName()) this.dueAt = performance.now() + pause;
      const next = frame.page === pageName() && !isHectic ? this.stalePage() : undefined;
      const wait = next || !frames.has(pageName()) ? 0 : this.dueAt - performance.now();
      this.later(wait, () => this.ask(next));
    }
  }

  stalePage() {
    const isStale = (name, frame = frames.get(name)) =>
      !frame || latest.now.time - frame.now.time > STALE_SECONDS || (name === "errors" && frame.error_count < latest.error_count);
    return KEPT_FRESH.find((name) => name !== pageName() && isStale(name));
  }

  lose(code) {
    const hasClosed = code === CLUSTER_CLOSED || Boolean(everything);
    isCutOff = true;
    showConnection(hasClosed ? "Cluster closed" : "Disconnected", hasClosed ? "" : "bad");
    this.retry = Math.min(2 * this.retry, LONGEST_RETRY_MS);
    this.later(this.retry, () => hasClosed || this.open());
    draw();
  }

  later(milliseconds, action) {
    clearTimeout(this.timer);
    this.timer = setTimeout(action, milliseconds);
  }
}

document.body.classList.toggle("figure-only", Boolean(everything?.first_page));
const connection = everything ? null : new Connection();
if (everything) showConnection(`Report of ${date(everything.started + everything.now.time)}`, "");

stretch.onChange = draw;
addEventListener("resize", draw);
addEventListener("hashchange", () => {
  hideTip();
  draw();
  if (connection) connection.dueAt = 0;
  connection?.ask();
});
addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches(".ranges button")) Object.assign(stretch, { last: Number(target.value), chosen: null });
  else if (target.matches("#flame button")) return showBox(target);
  else if (target.matches("a[href^='#']") && location.protocol === "about:") {
    event.preventDefault(); // In a notebook's frame, the link would lead to the notebook.
    location.hash = target.hash;
  } else return;
  draw();
});
byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  lookup.text = byId("key").value.trim();
  if (lookup.text) connection?.send(`find ${lookup.text}`);
  draw();
});
document.addEventListener("visibilitychange", () => connection?.ask());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  readPalette();
  draw();
});
readPalette();
draw();
