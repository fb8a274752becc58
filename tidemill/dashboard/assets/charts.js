// Charts over the run's time, on canvases. All of them show the same stretch of it.

const TIME_STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800];
TIME_STEPS.push(...[1, 2, 3, 6, 12, 24, 48, 168, 720, 8760].map((hours) => hours * 3600));

// The last so many seconds, or a stretch that was dragged out.
const stretch = { last: Infinity, chosen: null, onChange() {} };
const shownStretch = (now) => stretch.chosen ?? [Math.max(0, now - stretch.last), Math.max(now, 0.1)];

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// A subclass describes what is at a point, and steps from one thing to the next for the keyboard.
class Chart {
  constructor(id, label) {
    this.canvas = make("canvas", { role: "img", tabindex: 0, "aria-label": `${label}. The arrow keys read its values.` });
    this.legend = make("div.legend");
    byId(id).append(this.canvas, this.legend);
    this.canvas.onpointerdown = (event) => {
      this.drag = [event.offsetX, event.offsetX];
      this.canvas.setPointerCapture(event.pointerId);
      showTip(event, this.describe(event.offsetX, event.offsetY));
    };
    this.canvas.onpointermove = (event) => {
      if (this.drag) {
        this.drag[1] = event.offsetX;
        stretch.onChange();
      }
      showTip(event, this.describe(event.offsetX, event.offsetY));
    };
    this.canvas.onpointerup = () => {
      const ends = (this.drag ?? [0, 0]).sort((a, b) => a - b);
      const [from, to] = ends.map((x) => this.timeAt(x));
      if (ends[1] - ends[0] > 5 && to - from > 0.02) stretch.chosen = [from, to];
      this.canvas.onpointercancel();
    };
    this.canvas.onpointercancel = () => {
      this.drag = null;
      stretch.onChange();
    };
    // A finger leaves as soon as it is lifted, and would take the values with it.
    this.canvas.onpointerleave = (event) => event.pointerType === "mouse" && hideTip();
    this.canvas.onfocus = () => this.canvas.matches(":focus-visible") && this.move(0, 0);
    this.canvas.onblur = () => {
      this.chosen = null;
      if (!document.querySelector("canvas:active")) hideTip();
    };
    this.canvas.onkeydown = (event) => {
      if (event.key === "Escape") hideTip();
      if (!(event.key in ARROWS)) return;
      event.preventDefault();
      this.move(...ARROWS[event.key]);
    };
  }

  move(across, down) {
    const [x, y, content] = this.step(across, down) ?? [];
    const { left, top } = this.canvas.getBoundingClientRect();
    stretch.onChange();
    showTip({ clientX: left + x, clientY: top + y }, content);
  }

  x(time) {
    return this.left + ((time - this.from) / (this.to - this.from)) * (this.right - this.left);
  }

  timeAt(x) {
    const share = Math.max(0, Math.min(1, (x - this.left) / (this.right - this.left)));
    return this.from + share * (this.to - this.from);
  }

  // Clear the canvas and draw the time axis.
  begin(now, left) {
    const { canvas } = this;
    const [width, height, scale] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
    [canvas.width, canvas.height] = [width * scale, height * scale];
    Object.assign(this, { left, right: width - 6, top: 14, bottom: height - 22 });
    [this.from, this.to] = shownStretch(now);
    const pen = (this.pen = canvas.getContext("2d"));
    pen.scale(scale, scale);
    pen.font = "11px system-ui, sans-serif";
    pen.textAlign = "center";
    pen.textBaseline = "middle";
    const least = ((this.to - this.from) * 75) / (this.right - left);
    const step = TIME_STEPS.find((each) => each >= least) ?? least;
    for (let tick = Math.ceil(this.from / step); tick * step <= this.to; tick++) {
      const x = Math.round(this.x(tick * step));
      const text = step >= 3600 ? duration(tick * step) : stopwatch(tick * step, step < 0.1 ? 2 : step < 1 ? 1 : 0);
      this.box(palette.line, x, this.bottom, 1, 5);
      if (x + pen.measureText(text).width / 2 < width) this.label(text, x, this.bottom + 14);
    }
    this.box(palette.line, left, this.bottom, this.right - left, 1);
    pen.textAlign = "right";
  }

  // Draw within the axes only.
  plot(draw) {
    const { pen } = this;
    pen.save();
    pen.beginPath();
    pen.rect(this.left - 4, 0, this.right - this.left + 8, this.bottom + 2);
    pen.clip();
    draw(pen);
    if (this.drag) this.box(palette.faint, this.drag[0], 0, this.drag[1] - this.drag[0], this.bottom, 0.2);
    pen.restore();
  }

  box(colour, x, y, width, height, opacity = 1) {
    this.pen.fillStyle = colour;
    this.pen.globalAlpha = opacity;
    this.pen.fillRect(x, y, width, height);
    this.pen.globalAlpha = 1;
  }

  label(text, x, y) {
    this.pen.fillStyle = palette.faint;
    this.pen.fillText(text, x, y);
  }

  showLegend(entries) {
    fill(this.legend, entries.map(([name, colour]) => make("span", colour && swatch(colour), name)));
  }
}

class LineChart extends Chart {
  // Each series has a name, values and a colour, and may be filled, dashed or sloped.
  draw(times, series, { marks = [], unit = "", wholeTicks = false } = {}) {
    this.begin(times.at(-1), 42);
    const indexAt = (time) => Math.max(0, times.findLastIndex((each) => each <= time));
    const [first, last] = [indexAt(this.from), Math.min(times.length - 1, indexAt(this.to) + 1)];
    const most = Math.max(1, ...series.flatMap(({ values }) => values.slice(first, last + 1)));
    const least = Math.max(wholeTicks ? 1 : 0, (most * 36) / (this.bottom - this.top));
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((each) => each * power >= least);
    const ticks = Math.ceil(most / step);
    const y = (value) => this.bottom - (value / (ticks * step)) * (this.bottom - this.top);
    for (let tick = 0; tick <= ticks; tick++) {
      this.box(palette.line, this.left, Math.round(y(tick * step)), this.right - this.left, 1, 0.6);
      this.label(brief(tick * step), this.left - 7, y(tick * step));
    }
    this.plot((pen) => {
      for (const { values, colour, filled, dashed, sloped, width = 2 } of series) {
        const path = new Path2D();
        for (let index = first; index <= last; index++) {
          const isLevel = index > first && index < last && values[index] === values[index - 1];
          if (isLevel && !sloped) continue;
          if (index > first && !sloped) path.lineTo(this.x(times[index]), y(values[index - 1]));
          path.lineTo(this.x(times[index]), y(values[index]));
        }
        Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: width, lineJoin: "round" });
        pen.setLineDash(dashed ? [5, 4] : []);
        pen.stroke(path);
        if (filled) {
          path.lineTo(this.x(times[last]), this.bottom);
          path.lineTo(this.x(times[first]), this.bottom);
          pen.globalAlpha = 0.17;
          pen.fill(path);
          pen.globalAlpha = 1;
        }
      }
      if (this.chosen) this.box(palette.ink, this.x(this.chosen.time), this.top, 1, this.bottom - this.top);
      pen.textAlign = "center";
      for (const { time, sign, colour } of marks) {
        pen.fillStyle = colour;
        pen.fillText(sign, this.x(time), 6);
      }
    });
    this.showLegend([...series.map(({ name, colour }) => [name, colour]), ...(unit ? [[unit]] : [])]);
    this.describe = (x) => {
      const time = this.timeAt(x);
      const row = ({ name, values, colour }) => make("div", swatch(colour), `${name}: ${amount(values[indexAt(time)])}`);
      const near = marks.filter((mark) => Math.abs(this.x(mark.time) - this.x(time)) < 6).at(-1);
      return [make("b", stopwatch(time, 1)), ...series.map(row), near && make("p.faint", near.text)];
    };
  }

  step(across) {
    const time = (this.chosen?.time ?? this.to) + (across * (this.to - this.from)) / 40;
    this.chosen = { time: Math.max(this.from, Math.min(this.to, time)) };
    return [this.x(this.chosen.time), this.top, this.describe(this.x(this.chosen.time))];
  }
}

function hideTip() {
  byId("tip").hidden = true;
}

function showTip({ clientX, clientY }, content) {
  const tip = byId("tip");
  tip.hidden = !content;
  if (!content) return;
  fill(tip, content);
  tip.style.left = "0";
  tip.style.left = `${Math.max(4, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(4, Math.min(clientY + 14, innerHeight - tip.offsetHeight - 4))}px`;
}
