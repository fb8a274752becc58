// What each thread has run, in a row for each.

const naturally = new Intl.Collator("en", { numeric: true });
const rowOf = ({ worker, thread }) => `${thread} ${worker}`;

class StreamChart extends Chart {
  draw(now, spans) {
    const [from, to] = shownStretch(now);
    const shown = spans.filter((span) => span.end >= from && span.start <= to);
    const threads = [...new Map(shown.map((span) => [rowOf(span), span])).values()]
      .sort((a, b) => naturally.compare(a.worker, b.worker) || a.thread - b.thread);
    const hasSeveral = new Set(threads.filter((each) => each.thread).map((each) => each.worker));
    const labels = threads.map(({ worker, thread }) =>
      `${/^\d+$/.test(worker) ? "Worker " : ""}${worker}${hasSeveral.has(worker) ? ` #${thread}` : ""}`);
    const room = Math.min(Math.floor(this.canvas.clientWidth / 21), Math.max(5, ...labels.map((each) => each.length)));
    this.begin(now, 12 + 7 * room);
    const rows = new Map(threads.map((span, index) => [rowOf(span), index]));
    const pitch = Math.min(80, (this.bottom - this.top) / Math.max(1, rows.size));
    const height = Math.max(1, pitch - (pitch > 6 ? Math.min(8, pitch / 6) : 0));
    const y = (row) => this.bottom - (rows.size - row) * pitch;
    const place = (span) => {
      const [left, right] = [span.start, span.end].map((time) => Math.round(this.x(time)));
      return [left, y(rows.get(rowOf(span))), Math.max(1, right - left - (right - left > 3 && span.tasks < 2))];
    };
    Object.assign(this, { shown, rows, pitch, place, height });
    for (let row = 0; row < labels.length; row += Math.ceil(14 / pitch)) {
      const label = labels[row].length > room ? `…${labels[row].slice(1 - room)}` : labels[row];
      this.label(label, this.left - 7, y(row) + height / 2);
    }
    this.canvas.setAttribute("aria-description", `Rows: ${labels.slice(0, 50).join(", ")}`);
    this.plot((pen) => {
      labels.forEach((_, row) => this.box(palette.track, this.left, y(row), this.right - this.left, height, 0.45));
      for (const span of shown) {
        const busy = Math.min(1, span.seconds / (span.end - span.start || 1));
        this.box(colourOf(span.kind), ...place(span), height, span.isOpen || span.loss ? 0.4 : 0.55 + 0.45 * busy);
      }
      for (const span of shown.filter((each) => each.failed)) {
        const [left, top, width] = place(span);
        this.box(palette.bad, left, top, Math.max(2, width), height * Math.max(0.25, span.failed / span.tasks));
      }
      for (const span of shown.filter((each) => each.loss)) {
        const [left, top, width] = place(span);
        this.box(palette.ink, left + width - 4, top, 4, height);
      }
      if (this.chosen && rows.has(rowOf(this.chosen))) {
        Object.assign(pen, { strokeStyle: palette.ink, lineWidth: 2 });
        pen.strokeRect(...place(this.chosen), height);
      }
      pen.textAlign = "center";
      if (!shown.length) this.label("No task has run in this time.", (this.left + this.right) / 2, this.bottom / 2);
    });
    const kinds = [...new Set(shown.map((span) => span.kind))].slice(0, 20);
    this.showLegend([
      ...kinds.map((kind) => [kind, colourOf(kind)]),
      ...(shown.some((span) => span.failed) ? [["raised an error", palette.bad]] : []),
      ...(shown.some((span) => span.loss) ? [["lost with its worker", palette.ink]] : []),
    ]);
  }

  describe(x, y) {
    const row = this.rows.size - 1 - Math.floor((this.bottom - y) / this.pitch);
    const distance = (span) => Math.max(this.x(span.start) - x, x - this.x(span.end), 0);
    const near = this.shown.filter((span) => this.rows.get(rowOf(span)) === row && distance(span) < 8);
    return near.length ? describeSpan(near.reduce((a, b) => (distance(b) <= distance(a) ? b : a))) : null;
  }

  // To the next block in the row, or the nearest in the next row.
  step(across, down) {
    const from = this.chosen && this.rows.has(rowOf(this.chosen)) ? this.chosen : null;
    const row = Math.max(0, Math.min(this.rows.size - 1, from ? this.rows.get(rowOf(from)) + down : 0));
    const time = from?.start ?? -Infinity;
    const choices = this.shown.filter((span) => this.rows.get(rowOf(span)) === row && (!across || across * (span.start - time) > 0));
    const distance = (span) => Math.abs(span.start - Math.max(0, time));
    this.chosen = choices.length ? choices.reduce((a, b) => (distance(b) < distance(a) ? b : a)) : from;
    if (!this.chosen) return null;
    const [left, top, width] = this.place(this.chosen);
    return [Math.max(this.left, left + width / 2), top + this.height / 2, describeSpan(this.chosen)];
  }
}

function describeSpan({ kind, key, tasks, failed, loss, seconds, worker, start, isOpen }) {
  return [
    make("b", tasks > 1 ? `${counted(tasks, "task")}, such as ${key}` : key),
    make("div", `${isOpen ? "Running" : "Ran"} for ${seconds ? duration(seconds) : "under 1 ms"}`),
    failed > 0 && make("div.bad", `${whole(failed)} raised an error`),
    loss && make("div.bad", `${tasks > 1 ? "That one was lost" : "Lost"}. ${loss}`),
    make("div.faint", `Worker ${worker}, from ${stopwatch(start, 2)} · ${kind}`),
  ];
}
