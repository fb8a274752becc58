// Shows the page that the address names: from the story that a report carries, or else live.

const PAUSE_MS = 1000;
const REST_PER_WORK = 60; // The browser may share its cores with the workers.
const HECTIC_TASKS_A_SECOND = 2000; // From here on the scheduler's own speed matters.
const OVERDUE_MS = 10000;
const LONGEST_RETRY_MS = 15000;
const CLUSTER_CLOSED = 4000;
const RANGES = [["Whole run", Infinity], ["5 min", 300], ["30 s", 30]];

const report = JSON.parse(byId("story").textContent);
const frames = new Map(); // The latest of each page.

const pageName = () => (PAGES.has(location.hash.slice(1)) ? location.hash.slice(1) : "scaling");

function draw() {
  const name = pageName();
  const story = report ?? frames.get(name);
  for (const link of document.querySelectorAll("nav a")) {
    if (link.hash === `#${name === "decisions" ? "scaling" : name}`) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  for (const each of PAGES.keys()) byId(`page-${each}`).hidden = each !== name || !story;
  if (!story) return;
  const title = `${story.title} · Tidemill`;
  if (document.title !== title) document.title = title;
  fill(byId("title"), story.title);
  fill(byId("failed"), brief(story.failed));
  byId("failed").hidden = !story.failed;
  for (const group of document.querySelectorAll(".ranges")) {
    const isOn = (seconds) => !stretch.chosen && stretch.last === seconds;
    fill(group, RANGES.map(([label, seconds]) => make("button", { value: seconds, "aria-pressed": isOn(seconds) }, label)));
  }
  story.kinds?.forEach((kind) => colourOf(kind.name));
  drawExplanation(story);
  drawFigures(story);
  PAGES.get(name)(story);
}

function showConnection(text, tone, trouble = "") {
  fill(byId("connection"), text);
  byId("connection").className = `pill ${tone}`;
  fill(byId("trouble"), trouble);
  byId("trouble").hidden = !trouble;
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

  ask() {
    if (this.isAsking || document.hidden || this.socket.readyState !== WebSocket.OPEN) return;
    this.isAsking = true;
    this.socket.send(pageName());
    this.later(OVERDUE_MS, () => showConnection("Scheduler is busy", "waiting"));
  }

  receive(data) {
    const began = performance.now();
    const frame = JSON.parse(data);
    const before = frames.get(frame.page)?.now ?? frame.now;
    const isHectic = frame.now.finished - before.finished > HECTIC_TASKS_A_SECOND * (frame.now.time - before.time);
    frames.set(frame.page, frame);
    [this.isAsking, this.retry] = [false, PAUSE_MS / 2];
    try {
      showConnection("Live", "good");
      draw();
    } finally {
      const pause = Math.min(5 * PAUSE_MS, Math.max((isHectic ? 2 : 1) * PAUSE_MS, REST_PER_WORK * (performance.now() - began)));
      this.later(frame.page === pageName() ? pause : 0, () => this.ask());
    }
  }

  lose(code) {
    if (code === CLUSTER_CLOSED) showConnection("Cluster closed", "");
    else {
      const advice = frames.size
        ? "The scheduler does not answer, so these are the last figures that it sent."
        : "The page cannot reach the scheduler. If there is a proxy in between, it must pass WebSockets on.";
      showConnection("Disconnected", "bad", `${advice} Trying again.`);
    }
    this.retry = Math.min(2 * this.retry, LONGEST_RETRY_MS);
    this.later(this.retry, () => code === CLUSTER_CLOSED || this.open());
  }

  later(milliseconds, action) {
    clearTimeout(this.timer);
    this.timer = setTimeout(action, milliseconds);
  }
}

const connection = report ? null : new Connection();
if (report) showConnection(`Report of ${date(report.started + report.now.time)}`, "");

stretch.onChange = draw;
addEventListener("resize", draw);
addEventListener("hashchange", () => {
  byId("tip").hidden = true;
  draw();
  connection?.ask();
});
addEventListener("click", ({ target }) => {
  if (!target.matches(".ranges button")) return;
  Object.assign(stretch, { last: Number(target.value), chosen: null });
  draw();
});
document.addEventListener("visibilitychange", () => connection?.ask());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  readPalette();
  draw();
});
readPalette();
draw();
