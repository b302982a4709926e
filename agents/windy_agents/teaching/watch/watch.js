// Replay the frames that recording.py produced. This script neither trains agents nor steps an env.
"use strict";

const getElement = id => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const LAST_FRAME = data.frameSteps.length - 1, HAS_PATROLS = data.patrols.length > 0, HAS_DIAGONALS = data.moves.length > 5;
const TEXT_COLOR = "#1f2733", MUTED_COLOR = "#55606e", UPDATE_COLOR = "#c2410c", PATH_COLOR = "#ffcf56", PATROL_COLOR = "#e69f00";
const FONT_FAMILY = "Helvetica, Arial, sans-serif";
const TRANSITION_SYMBOLS = ["S", "A", "R", "S′", "A′"];
const MIN_LABELLED_CELL_PX = 24, LARGE_CELL_PX = 44, TOOLTIP_TIMEOUT_MS = 3000;
// From low to high values. Lightness increases monotonically, so the order is visible with any color vision deficiency.
const COLOR_STOPS = [[32, 45, 110], [44, 98, 168], [82, 160, 196], [160, 212, 206], [224, 240, 208], [255, 253, 235]];
const player = { frameIndex: 0, isPlaying: false, isLarge: false, isAnimating: false, isScheduled: false, shownAt: 0 };
const background = Object.assign(new Image(), { src: data.background, onload: () => drawPage() });

// Numbers and colors

function formatCompact(value, maxLength = 4) {
  if (!isFinite(value)) return value > 0 ? "∞" : value < 0 ? "-∞" : "?";
  if (Math.abs(value) >= 999.5) return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: maxLength - 2 });
  const candidates = [3, 2, 1, 0].map(decimals => String(+value.toFixed(decimals)).replace(/^(-?)0\./, "$1."));
  return candidates.find(text => text.length <= maxLength) ?? candidates.at(-1);
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const interpolate = (start, end, fraction) => start.map((value, axis) => value + fraction * (end[axis] - value));
const normalizeValue = value => clamp((value - data.colorRange[0]) / (data.colorRange[1] - data.colorRange[0]), 0, 1) || 0;

function getValueColor(value) {
  const position = normalizeValue(value) * (COLOR_STOPS.length - 1), index = Math.min(Math.floor(position), COLOR_STOPS.length - 2);
  return `rgb(${interpolate(COLOR_STOPS[index], COLOR_STOPS[index + 1], position - index).map(Math.round)})`;
}

// Canvas primitives

/** Clear `canvas` and resize its bitmap to its CSS size. Coordinates are then CSS pixels. */
function resetCanvas(canvas) {
  const { width, height } = canvas.getBoundingClientRect(), context = canvas.getContext("2d");
  [canvas.width, canvas.height] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { lineJoin: "round", textBaseline: "middle" });
  return { context, width, height, em: parseFloat(getComputedStyle(canvas).fontSize) };
}

function tracePath(context, points, isClosed) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  if (isClosed) context.closePath();
}

function traceCircle(context, [x, y], radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
}

function strokePath(context, strokeStyle, lineWidth, dashes = []) {
  Object.assign(context, { strokeStyle, lineWidth, lineCap: dashes.length ? "butt" : "round" }).setLineDash(dashes);
  context.stroke();
  context.setLineDash([]);
}

function fillPath(context, fillStyle) {
  Object.assign(context, { fillStyle }).fill();
}

const measureText = (context, text, fontSize) => Object.assign(context, { font: `700 ${fontSize}px ${FONT_FAMILY}` }).measureText(text).width;

function drawText(context, text, [x, y], fontSize, fillStyle, { bold, italic, halo, maxWidth, align = "center" } = {}) {
  Object.assign(context, { font: `${italic ? "italic" : ""} ${bold ? 700 : 400} ${fontSize}px ${FONT_FAMILY}`, textAlign: align, fillStyle });
  if (halo) Object.assign(context, { strokeStyle: halo, lineWidth: fontSize / 4 }).strokeText(text, x, y, maxWidth);
  context.fillText(text, x, y, maxWidth);
}

/** Scale `shape`, given as [forward, sideways] offsets, and rotate it to point along [down, right]. */
function orientShape(shape, [x, y], [down, right], size) {
  const scale = size / (Math.hypot(down, right) || 1);
  return shape.map(([forward, sideways]) => [x + scale * (forward * right - sideways * down), y + scale * (forward * down + sideways * right)]);
}

const getSquare = ([x, y], half) => [[x - half, y - half], [x + half, y - half], [x + half, y + half], [x - half, y + half]];

/** Return the region of a cell that represents `move`: a wedge, or a ninth of the cell if there are diagonal moves. */
function getActionRegion([x, y], move, size) {
  const [down, right] = move, inner = data.moves.length === 5 ? 1 / 6 : 0;
  if (HAS_DIAGONALS || !(down || right)) return getSquare([x + right * size / 3, y + down * size / 3], size / 6);
  return orientShape([[0.5, -0.5], [0.5, 0.5], [inner, inner], [inner, -inner]], [x, y], move, size);
}

const hatchPattern = (() => {
  const context = new OffscreenCanvas(7, 7).getContext("2d");
  tracePath(context, [[-1, 8], [8, -1]]);
  strokePath(context, "#ffffff60", 2.5);  // Visible on dark values.
  strokePath(context, "#6b728099", 1);
  return context.createPattern(context.canvas, "repeat");
})();

// The tooltip

const tooltip = {
  element: getElement("tooltip"),

  hide() { tooltip.element.hidden = true; },

  show(text, event) {
    const { element } = tooltip;
    Object.assign(element, { textContent: text, hidden: false });
    element.style.left = `${clamp(event.clientX + 16, 0, innerWidth - element.offsetWidth)}px`;
    element.style.top = `${clamp(event.clientY + 16, 0, innerHeight - element.offsetHeight)}px`;
    clearTimeout(tooltip.timer);
    if (event.pointerType !== "mouse") tooltip.timer = setTimeout(tooltip.hide, TOOLTIP_TIMEOUT_MS);  // Touch has no hover to end.
  },
};

// One agent's panel

function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

const formatTransition = ({ transition }) => transition.map((text, index) => createElement("span", createElement("i", TRANSITION_SYMBOLS[index]), text));
const formatEquation = ({ equation: [text, result, remark] }) => [text, createElement("b", result), createElement("small", remark)];

class AgentPanel {
  constructor(agent, section) {
    const { buffer } = Uint8Array.from(atob(agent.valueBuffer), character => character.charCodeAt(0));
    Object.assign(this, { agent, section, canvas: section.querySelector("canvas"), decodedIndex: Infinity });
    [this.bufferIndices, this.bufferValues] = [new Uint32Array(buffer), new Float32Array(buffer)];
    this.canvas.onpointermove = this.canvas.onpointerdown = event => this.showCellTooltip(event);
    this.canvas.onpointerleave = event => { if (event.pointerType === "mouse") tooltip.hide(); };
    // An invisible copy of the longest text reserves its height, so that maps have one size in all frames and panels.
    const findLongest = key => data.agents.flatMap(({ frames }) => frames).reduce((longest, frame) => (frame[key].join().length > longest[key].join().length ? frame : longest));
    const [transition, equation] = section.querySelector(".placeholder").children;
    transition.append(...formatTransition(findLongest("transition")));
    equation.append(...formatEquation(findLongest("equation")));
  }

  get frame() { return this.agent.frames[player.frameIndex]; }

  /** Decode up to the current frame. Each frame has all values of its phase, or (index, value) pairs for those that changed. */
  decodeValues() {
    const fullCount = data.sampledCells.length * data.valuesPerCell;
    if (player.frameIndex < this.decodedIndex) Object.assign(this, { phases: [], decodedIndex: -1, offset: 0 });
    while (this.decodedIndex < player.frameIndex) {
      const { phase, valueCount, newlyTried = [] } = this.agent.frames[++this.decodedIndex];
      const decoded = this.phases[phase] ??= { tried: new Set() };
      if (valueCount === fullCount) decoded.values = this.bufferValues.slice(this.offset, this.offset += fullCount);
      else for (let count = 0; count < valueCount; count++) decoded.values[this.bufferIndices[this.offset++]] = this.bufferValues[this.offset++];
      for (const index of newlyTried) decoded.tried.add(index);
    }
    Object.assign(this, this.phases[this.frame.phase]);
  }

  getCellValues(index) { return this.values.subarray(index * data.valuesPerCell, (index + 1) * data.valuesPerCell); }

  isRarelyTried(index, action) { return this.agent.hasCoverage && !this.tried.has(index * data.valuesPerCell + action); }

  getCellCentre(cell) {
    return [this.left + (cell % data.width + 0.5) * this.cellSize, this.top + (Math.floor(cell / data.width) + 0.5) * this.cellSize];
  }

  updateText() {
    const { episodes, path, phase } = this.frame, { section } = this;
    const status = [`${episodes.toLocaleString("en")} episode${episodes === 1 ? "" : "s"}`, this.agent.paths[path].caption];
    section.querySelector(".status").textContent = status.concat(HAS_PATROLS ? `phase ${phase}` : []).join(" · ");
    section.querySelector(".transition").replaceChildren(...formatTransition(this.frame));
    section.querySelector(".equation").replaceChildren(...formatEquation(this.frame));
  }

  draw(progress) {
    const { context, width, height, em } = resetCanvas(this.canvas);
    const [bottomMargin, rightMargin] = [data.wind.length && 1.5 * em, data.rowWind.length && 2 * em];
    const size = this.cellSize = Math.max(0.1, Math.min((width - 4 - rightMargin) / data.width, (height - 4 - bottomMargin) / data.height));
    [this.left, this.top] = [(width - rightMargin - size * data.width) / 2, (height - bottomMargin - size * data.height) / 2];
    this.showsNumbers = data.valuesPerCell > 1 && size >= MIN_LABELLED_CELL_PX;
    this.showsActions = this.showsNumbers && !player.isLarge && size >= Math.max(46, 2.5 * em) * (data.moves.length === 4 ? 1 : 1.35);
    const bounds = [this.left, this.top, size * data.width, size * data.height];
    if (background.complete) context.drawImage(background, ...bounds);
    data.sampledCells.forEach((cell, index) => (data.stride > 1 ? this.drawBlock(context, cell, index) : this.drawCell(context, cell, index)));
    Object.assign(context, { strokeStyle: TEXT_COLOR, lineWidth: 1.5 }).strokeRect(...bounds);
    this.drawWind(context, em);
    this.drawGreedyPath(context);
    this.drawPatrolRoutes(context);
    this.drawUpdateOutline(context);
    if (data.valuesPerCell > 1) data.sampledCells.forEach((cell, index) => this.drawCellLabels(context, cell, index));
    this.drawTileLabels(context);
    this.drawMarkers(context, progress);
  }

  /** Color the block that `cell` represents. The multiply blend mode keeps the walls visible. */
  drawBlock(context, cell, index) {
    const { cellSize } = this, { stride, width, height } = data;
    const [row, col] = [Math.floor(cell / width), cell % width].map(coordinate => coordinate - coordinate % stride);
    Object.assign(context, { fillStyle: getValueColor(this.values[index]), globalCompositeOperation: "multiply" });
    context.fillRect(this.left + col * cellSize, this.top + row * cellSize, Math.min(stride, width - col) * cellSize, Math.min(stride, height - row) * cellSize);
    context.globalCompositeOperation = "source-over";
  }

  drawCell(context, cell, index) {
    const { cellSize } = this, centre = this.getCellCentre(cell), values = this.getCellValues(index), maxValue = Math.max(...values);
    const outline = getSquare(centre, cellSize / 2);
    tracePath(context, outline, true);
    fillPath(context, getValueColor(maxValue));
    if (this.showsActions) data.moves.forEach((move, action) => {
      tracePath(context, getActionRegion(centre, move, cellSize), true);
      fillPath(context, getValueColor(values[action]));
      if (this.isRarelyTried(index, action)) fillPath(context, hatchPattern);
      strokePath(context, "#1f273312", 1);
    });
    else if (this.isRarelyTried(index, values.indexOf(maxValue))) fillPath(context, hatchPattern);
    tracePath(context, outline, true);
    const lineWidth = clamp(cellSize / (this.showsActions && HAS_DIAGONALS ? 30 : 60), 0.5, 4);
    if (cellSize > 9) strokePath(context, this.showsActions ? "#111827c0" : "#1f273370", lineWidth);
  }

  /** Return the text and halo colors for `value` at `point`. */
  getLabelColors(value, point) {
    return this.isOnPath(point) ? [TEXT_COLOR, PATH_COLOR] : [normalizeValue(value) < 0.36 ? "#fff" : TEXT_COLOR, getValueColor(value)];
  }

  drawCellLabels(context, cell, index) {
    const { cellSize, showsActions, showsNumbers } = this, centre = this.getCellCentre(cell), values = this.getCellValues(index);
    const maxValue = Math.max(...values), hasPreference = values.some(value => value !== maxValue) && !data.forcedCells.includes(cell);
    // Among action values, the arrow occupies the centre of the cell, which must be free and can hold only one.
    const hasArrow = showsActions ? data.moves.length % 4 === 0 && values.indexOf(maxValue) === values.lastIndexOf(maxValue) : cellSize > 11;
    data.moves.forEach((move, action) => {
      const isGreedy = hasPreference && values[action] === maxValue;
      if (showsActions) this.drawActionValue(context, cell, index, action, isGreedy);
      if (!(isGreedy && hasArrow && move.some(Boolean))) return;
      const [tip, base, half] = showsActions ? [0.08, -0.05, 0.075] : showsNumbers ? [0.49, 0.36, 0.11] : [0.36, -0.16, 0.26];
      const scale = showsNumbers && !showsActions ? cellSize * Math.hypot(...move) ** 0.6 : cellSize;
      const arrow = orientShape([[tip, 0], [base, half], [base, -half]], centre, move, scale);
      tracePath(context, arrow, true);
      fillPath(context, this.getLabelColors(maxValue, arrow[0])[0]);
    });
    if (showsActions || !showsNumbers) return;
    const [color, halo] = this.getLabelColors(maxValue, centre), italic = this.isRarelyTried(index, values.indexOf(maxValue));
    const text = formatCompact(maxValue, cellSize < 36 ? 3 : 4), fontSize = Math.max(10.5, 0.36 * cellSize);
    drawText(context, text, [centre[0], centre[1] + cellSize / 40], fontSize, color, { bold: hasPreference, italic, halo, maxWidth: 0.7 * cellSize });
  }

  drawActionValue(context, cell, index, action, isGreedy) {
    const { cellSize } = this, { updated, nextState, nextAction } = this.frame, value = this.getCellValues(index)[action];
    const fractions = data.moves.length === 4 ? [0.29, 0.35, 0.225, 0.37] : [0.33, 0.34, 0.17, 0.3];
    const [offsetX, offsetY, fontSize, maxWidth] = fractions.map(fraction => fraction * cellSize);
    const [centreX, centreY] = this.getCellCentre(cell), [down, right] = data.moves[action];
    const [x, y] = [centreX + right * offsetX, centreY + down * offsetY], isUpdated = cell === updated?.[0] && action === updated[1];
    let [color, halo] = this.getLabelColors(value, [x, y]);
    if (isUpdated || (!HAS_PATROLS && cell === nextState && action === nextAction)) {
      context.beginPath();
      context.roundRect(x - 0.58 * maxWidth, y - 0.62 * fontSize, 1.16 * maxWidth, 1.24 * fontSize, fontSize / 3);
      strokePath(context, "#fff", cellSize / 24);
      fillPath(context, isUpdated ? UPDATE_COLOR : "#fff");
      if (!isUpdated) strokePath(context, UPDATE_COLOR, cellSize / 30, [cellSize / 16, cellSize / 24]);
      [color, halo] = [isUpdated ? "#fff" : TEXT_COLOR];
    }
    const style = { bold: isGreedy || isUpdated, italic: this.isRarelyTried(index, action), halo, maxWidth };
    drawText(context, formatCompact(value), [x, y + fontSize / 16], fontSize, color, style);
  }

  drawWind(context, em) {
    const { cellSize } = this, fontSize = clamp(0.5 * cellSize, 7, 1.05 * em), interval = Math.ceil(1.5 * fontSize / cellSize);
    const drawLabel = (strength, arrows, point) => {
      drawText(context, strength ? arrows[+(strength < 0)] + Math.abs(strength) : "·", point, fontSize, "#0b5c8e", { bold: true });
    };
    const [labelX, labelY] = [this.left + data.width * cellSize + 1.05 * em, this.top + data.height * cellSize + 0.85 * em];
    data.wind.forEach((strength, col) => col % interval || drawLabel(strength, "↑↓", [this.getCellCentre(col)[0], labelY]));
    data.rowWind.forEach((strength, row) => row % interval || drawLabel(strength, "→←", [labelX, this.getCellCentre(row * data.width)[1]]));
  }

  drawPatrolRoutes(context) {
    const { cellSize } = this;
    for (const route of data.patrolRoutes) {
      tracePath(context, route.map(cell => this.getCellCentre(cell).map(coordinate => coordinate + 0.19 * cellSize)));
      strokePath(context, PATROL_COLOR, Math.max(1, cellSize / 40), [cellSize / 14, cellSize / 14]);
    }
  }

  /** Label the tiles that the value colors cover. With diagonal moves the corners hold values, so use the gap below them. */
  drawTileLabels(context) {
    const { cellSize, showsActions } = this, usesGap = showsActions && HAS_DIAGONALS;
    const fontSize = showsActions ? (usesGap ? 0.14 : 0.17) * cellSize : Math.max(7.5, 0.2 * cellSize);
    for (const [cell, text, fillStyle] of cellSize >= MIN_LABELLED_CELL_PX ? data.tileLabels : []) {
      const [centreX, centreY] = this.getCellCentre(cell), [x, y] = [centreX - 0.49 * cellSize, centreY - (usesGap ? 0.245 : 0.49) * cellSize];
      const maxWidth = Math.min(measureText(context, text, fontSize), (showsActions ? 0.25 : 0.8) * cellSize);
      Object.assign(context, { fillStyle }).fillRect(x, y, maxWidth + fontSize / 4, fontSize);
      drawText(context, text, [x + fontSize / 8, y + 0.56 * fontSize], fontSize, TEXT_COLOR, { bold: true, maxWidth, align: "left" });
    }
    for (const cell of cellSize < 12 ? data.goals : []) {
      traceCircle(context, this.getCellCentre(cell), 9);
      strokePath(context, "#fff", 6);
      strokePath(context, "#009e73", 3.5);
    }
  }

  /** Draw the path as a band that is wide enough to be the background of the values on it. */
  drawGreedyPath(context) {
    const band = new Path2D(), width = Math.max(4, this.cellSize * (!this.showsActions ? 0.42 : data.moves.length === 4 ? 0.28 : 0.2));
    const { cells } = this.agent.paths[this.frame.path], points = cells.map(cell => this.getCellCentre(cell));
    const [previous, end] = points.slice(-2), length = Math.hypot(end[0] - previous[0], end[1] - previous[1]);
    const inset = data.goals.includes(cells.at(-1)) && length ? (0.3 * this.cellSize + width / 2) / length : 0;  // Keep the goal visible.
    for (const point of points.with(-1, interpolate(end, previous, inset))) band.lineTo(...point);
    for (const [strokeStyle, lineWidth] of [["#7a5200", width + 2], [PATH_COLOR, width]]) Object.assign(context, { strokeStyle, lineWidth, lineCap: "round" }).stroke(band);
    this.isOnPath = ([x, y]) => Object.assign(context, { lineWidth: width + 2 }).isPointInStroke(band, x * devicePixelRatio, y * devicePixelRatio);
  }

  drawUpdateOutline(context) {
    const { updated, nextState, nextAction } = this.frame, lineWidth = clamp(this.cellSize / 24, 2, 5);
    const drawOutline = (cell, dashes) => {
      tracePath(context, getSquare(this.getCellCentre(cell), Math.max(4, this.cellSize / 2)), true);
      strokePath(context, "#fff", lineWidth + 3);
      strokePath(context, UPDATE_COLOR, lineWidth, dashes);
    };
    if (Number.isInteger(nextAction) && !HAS_PATROLS && !this.showsActions) drawOutline(nextState, [1.6 * lineWidth, 1.2 * lineWidth]);
    if (updated) drawOutline(updated[0]);
  }

  /**
   * Draw the patrols and the agent in parts of a cell that hold no value. The agent is drawn in S′, except among patrols:
   * the updated value belongs to the phase of S, so there the patrols and the agent are drawn in S too.
   */
  drawMarkers(context, progress) {
    const { state, nextState, phase } = this.frame, previous = this.agent.frames[player.frameIndex - 1] ?? this.frame;
    const [offsetX, offsetY, radius] = !this.showsNumbers ? [0, 0, 0.34 * Math.max(this.cellSize, 26)]
      : (this.showsActions && HAS_DIAGONALS ? [0.17, 0.17, 0.088] : this.showsActions ? [0.35, 0.3, 0.145] : [0.32, 0.35, 0.15]).map(fraction => fraction * this.cellSize);
    const getPosition = (start, end, side) => {
      const [x, y] = interpolate(this.getCellCentre(start % data.cellCount), this.getCellCentre(end % data.cellCount), progress);
      return [x + side * offsetX, y + offsetY];
    };
    for (const positions of data.patrols) {
      const [cell, ...heading] = positions[phase], centre = getPosition(positions[previous.phase][0], cell, -1);
      const arrowhead = orientShape([[0.95, 0], [-0.8, 0.85], [-0.4, 0], [-0.8, -0.85]], centre, heading, radius);
      tracePath(context, heading.some(Boolean) ? arrowhead : getSquare(centre, 0.7 * radius), true);
      fillPath(context, PATROL_COLOR);
      strokePath(context, TEXT_COLOR, radius / 7);
    }
    traceCircle(context, HAS_PATROLS ? getPosition(previous.state, state, 1) : getPosition(state, nextState, 1), 0.8 * radius);
    strokePath(context, TEXT_COLOR, 0.4 * radius);
    fillPath(context, this.agent.color);
    strokePath(context, "#fff", 0.16 * radius);
  }

  showCellTooltip(event) {
    const [col, row] = [event.offsetX - this.left, event.offsetY - this.top].map(offset => Math.floor(offset / this.cellSize));
    const index = col >= 0 && col < data.width ? data.sampledCells.indexOf(row * data.width + col) : -1;
    if (index < 0) return tooltip.hide();
    const names = data.valuesPerCell > 1 ? data.actionNames : ["max"];
    const formatLine = (value, action) => `${names[action]}: ${+value.toPrecision(5)}${this.isRarelyTried(index, action) ? " (rarely tried)" : ""}`;
    tooltip.show([`cell (${row}, ${col})`, ...Array.from(this.getCellValues(index), formatLine)].join("\n"), event);
  }
}

const panels = data.agents.map((agent, index) => new AgentPanel(agent, document.querySelectorAll("section")[index]));

// The learning curve

const learningCurve = {
  draw() {
    const { context, width, height, em } = resetCanvas(getElement("curve"));
    const { series, optimum, label, valueTicks, stepTicks, linearWidth, logStart } = data.curve, totalSteps = data.frameSteps[LAST_FRAME];
    const fontSize = 0.8 * em, getLabelWidth = tick => measureText(context, formatCompact(tick, 5), fontSize);
    const [left, right, top, bottom] = [Math.max(2 * em, ...valueTicks.map(getLabelWidth)) + 0.8 * em, width - 1.3 * em, 1.7 * em, height - 1.4 * em];
    const normalizeStep = step => (logStart ? Math.log(Math.max(step, logStart) / logStart) / Math.log(totalSteps / logStart) : step / totalSteps);
    const toX = this.toX = step => left + (right - left) * normalizeStep(step);
    const [low, high] = data.curve.range.map(value => Math.asinh(value / linearWidth));
    const toY = value => bottom + (top - bottom) * (Math.asinh(value / linearWidth) - low) / (high - low);

    let previousY = Infinity;  // Skip each tick whose label would overlap the previous label.
    for (const tick of valueTicks) {
      if (previousY - toY(tick) < 1.3 * fontSize) continue;
      previousY = toY(tick);
      tracePath(context, [[left, previousY], [right, previousY]]);
      strokePath(context, "#e6e9ee", 1);
      drawText(context, formatCompact(tick, 5), [left - 0.4 * em, previousY], fontSize, MUTED_COLOR, { align: "right" });
    }
    let previousRight = measureText(context, "step", fontSize);
    drawText(context, "step", [0, height - 0.5 * em], fontSize, MUTED_COLOR, { align: "left" });
    for (const tick of stepTicks) {
      if (toX(tick) - getLabelWidth(tick) / 2 < previousRight + 0.6 * em) continue;
      previousRight = toX(tick) + getLabelWidth(tick) / 2;
      drawText(context, formatCompact(tick, 5), [toX(tick), height - 0.5 * em], fontSize, MUTED_COLOR);
    }
    drawText(context, label, [0, 0.55 * em], 0.85 * em, MUTED_COLOR, { align: "left" });

    const cursorX = toX(data.frameSteps[player.frameIndex]);
    for (const [clipRight, opacity] of [[right + em, 0.18], [cursorX, 1]]) {  // Steps after the cursor are translucent.
      context.save();
      tracePath(context, [[0, 0], [clipRight + 0.1 * em, 0], [clipRight + 0.1 * em, bottom + 2], [0, bottom + 2]], true);
      context.clip();
      context.globalAlpha = opacity;
      data.agents.forEach(({ color, dashes }, index) => {
        const points = series[index].map(([step, value]) => [toX(step), toY(value)]);
        if (points.length === 1) traceCircle(context, points[0], em / 8);
        else tracePath(context, points);
        strokePath(context, color, em / 7, dashes.map(length => length * em / 24));
      });
      context.restore();
    }
    if (optimum !== null) {
      tracePath(context, [[left, toY(optimum)], [right, toY(optimum)]]);
      strokePath(context, TEXT_COLOR, em / 16, [em / 8, em / 5]);
      drawText(context, `··· optimal ${formatCompact(optimum, 6)}`, [right, 0.55 * em], 0.85 * em, TEXT_COLOR, { bold: true, align: "right" });
    }
    tracePath(context, [[cursorX, top], [cursorX, bottom]]);
    strokePath(context, TEXT_COLOR, em / 12);
  },

  seekToPointer(event) {
    const distances = data.frameSteps.map(step => Math.abs(this.toX(step) - event.offsetX));
    if (event.buttons) pauseAtFrame(distances.indexOf(Math.min(...distances)));
  },
};

// Playback and controls

const getFrameRate = () => +getElement("speed").value;
const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

function drawPage() {
  const progress = player.isAnimating ? clamp((performance.now() - player.shownAt) / Math.min(300, 700 / getFrameRate()), 0, 1) : 1;
  player.isAnimating = progress < 1;
  for (const panel of panels) panel.draw(progress * (2 - progress));
  learningCurve.draw();
}

function showFrame(requestedIndex) {
  const frameIndex = clamp(requestedIndex, 0, LAST_FRAME), step = data.frameSteps[frameIndex];
  const isAnimating = step === data.frameSteps[player.frameIndex] + 1 && getFrameRate() <= 8 && !reducedMotion.matches;
  Object.assign(player, { frameIndex, isAnimating, shownAt: performance.now() });
  for (const panel of panels) {
    panel.decodeValues();
    panel.updateText();
  }
  getElement("timeline").value = frameIndex;
  getElement("timeline").ariaValueText = getElement("step-counter").textContent = `step ${step.toLocaleString("en")}`;
  tooltip.hide();
  drawPage();
  scheduleAnimation();
}

function scheduleAnimation() {
  if (player.isScheduled || !(player.isPlaying || player.isAnimating)) return;
  player.isScheduled = true;
  requestAnimationFrame(() => {
    player.isScheduled = false;
    if (player.isPlaying && performance.now() - player.shownAt >= 1000 / getFrameRate() - 8) showFrame(player.frameIndex + 1);
    else if (player.isAnimating) drawPage();
    if (player.frameIndex === LAST_FRAME) setPlaying(false);
    scheduleAnimation();
  });
}

function setPlaying(isPlaying) {
  player.isPlaying = isPlaying;
  getElement("play").ariaLabel = isPlaying ? "Pause" : "Play";
  if (isPlaying) showFrame(player.frameIndex === LAST_FRAME ? 0 : player.frameIndex + 1);
}

function pauseAtFrame(frameIndex) {
  setPlaying(false);
  showFrame(frameIndex);
}

/** Seek to the next (`direction` 1) or previous (-1) frame at which the first agent's episode count changes. */
function seekEpisode(direction) {
  const { frames } = data.agents[0];
  let index = player.frameIndex + direction;
  while (index > 0 && index < LAST_FRAME && frames[index].episodes === frames[index - 1].episodes) index += direction;
  pauseAtFrame(index);
}

function changeSpeed(offset) {
  const select = getElement("speed");
  select.selectedIndex = clamp(select.selectedIndex + offset, 0, select.length - 1);
}

/** Choose the column count, and whether equations are below or beside the maps, to maximize the cell size. */
function updateLayout() {
  const main = document.querySelector("main"), em = parseFloat(getComputedStyle(main).fontSize);
  const otherHeights = ["header", "body > .canvas-box", "footer"].map(selector => document.querySelector(selector).offsetHeight);
  const availableHeight = otherHeights.reduce((remaining, height) => remaining - height, document.body.clientHeight - 2.2 * em);
  const layouts = panels.flatMap((_, index) => [false, true].map(isBeside => {
    const columnCount = index + 1, width = main.clientWidth / columnCount, height = availableHeight / Math.ceil(panels.length / columnCount);
    const [textWidth, textHeight] = isBeside ? [30.6 * em, 2 * em] : [0, (width < 26 * em ? 8 : 7) * em];
    const cellSize = Math.min((width - textWidth) / data.width, (height - textHeight) / data.height);
    return { columnCount, isBeside, cellSize: columnCount === 1 || width > 19 * em ? cellSize : -Infinity };
  }));
  const [layout] = layouts.sort((first, second) => second.cellSize - first.cellSize);
  main.style.gridTemplateColumns = `repeat(${layout.columnCount}, 1fr)`;
  main.classList.toggle("beside", layout.isBeside);

  // The narrow layout scrolls a map horizontally if its cells would be too small for numbers.
  const minCellSize = data.valuesPerCell === 1 ? 0 : player.isLarge ? LARGE_CELL_PX : MIN_LABELLED_CELL_PX + 0.5;
  const [marginX, marginY] = [4 + (data.rowWind.length && 2 * em), 4 + (data.wind.length && 1.5 * em)];
  const cellSize = Math.max(minCellSize, Math.min((main.clientWidth - marginX) / data.width, 0.8 * innerHeight / data.height));
  main.style.setProperty("--map-width", `${cellSize * data.width + marginX}px`);
  main.style.setProperty("--map-height", `${cellSize * data.height + marginY}px`);
  drawPage();
}

const buttonCommands = {
  "play": () => setPlaying(!player.isPlaying),
  "next-step": () => pauseAtFrame(player.frameIndex + 1),
  "previous-step": () => pauseAtFrame(player.frameIndex - 1),
  "next-episode": () => seekEpisode(1),
  "previous-episode": () => seekEpisode(-1),
  "large": () => { getElement("large").ariaPressed = player.isLarge = !player.isLarge; updateLayout(); },
  "help": () => document.querySelector("dialog").showModal(),
};
const keyCommands = {
  " ": buttonCommands.play, "v": buttonCommands.large, "?": buttonCommands.help,
  "pagedown": buttonCommands["next-episode"], "pageup": buttonCommands["previous-episode"],
  "arrowright": event => buttonCommands[event.shiftKey ? "next-episode" : "next-step"](),
  "arrowleft": event => buttonCommands[event.shiftKey ? "previous-episode" : "previous-step"](),
  "home": () => pauseAtFrame(0), "end": () => pauseAtFrame(LAST_FRAME),
  "+": () => changeSpeed(1), "=": () => changeSpeed(1), "-": () => changeSpeed(-1),
  "f": () => (document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen?.()),
};

// Space activates a button that has keyboard focus, and otherwise toggles playback. A pointer click leaves no button focused.
for (const [id, command] of Object.entries(buttonCommands)) getElement(id).onclick = event => {
  if (event.detail) event.currentTarget.blur();
  command();
};
onkeydown = event => {
  const command = keyCommands[event.key.toLowerCase()], activatesButton = event.key === " " && event.target.matches("button");
  if (!command || activatesButton || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog").open) return;
  event.preventDefault();
  command(event);
};
for (const type of ["pointerdown", "scroll"]) addEventListener(type, tooltip.hide, { capture: true });
Object.assign(getElement("timeline"), { max: LAST_FRAME, oninput: event => pauseAtFrame(+event.target.value) });
getElement("curve").onpointerdown = getElement("curve").onpointermove = event => learningCurve.seekToPointer(event);
getElement("color-bar").style.background = `linear-gradient(to right, ${COLOR_STOPS.map(stop => `rgb(${stop})`)})`;
[getElement("low").textContent, getElement("high").textContent] = data.colorRange.map(value => formatCompact(value));
showFrame(0);
updateLayout();
onresize = updateLayout;
const resizeObserver = new ResizeObserver(drawPage);
for (const box of document.querySelectorAll(".canvas-box")) resizeObserver.observe(box);
