// Uses a canvas, because a run can have hundreds of thousands of calls. Kinds are drawn in this order.
const KINDS = { generate: "Generation", audit: "Audit", error: "Server error", rejected: "Rejected attempt" };
const TICKS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];

function showTimeline(openStep) {
  if (!run.lanes.length) return;
  queryNode("#timeline").hidden = false;
  const canvas = queryNode("canvas"), context = canvas.getContext("2d"), tooltip = queryNode("#tooltip");
  const axisHeight = 22, laneHeight = Math.max(12, Math.min(26, Math.floor(520 / run.lanes.length)));
  const fullRange = [0, Math.max(run.seconds, 0.01)];
  let [from, to] = fullRange, gutter = 0, width = 0, dragRange = null;
  const timeToX = (time) => gutter + ((time - from) / (to - from)) * (width - gutter);
  const xToTime = (x) => from + Math.min(1, Math.max(0, (x - gutter) / (width - gutter))) * (to - from);
  const getColour = (name) => getComputedStyle(canvas).getPropertyValue(`--${name === "rejected" ? "failure" : name}`);
  const getLaneLabel = (lane) => `${lane.engines.slice(0, 22)} · ${lane.slot}`;

  function drawTimeline() {
    const height = axisHeight + laneHeight * run.lanes.length;
    width = canvas.clientWidth;
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    gutter = Math.max(...run.lanes.map((lane) => context.measureText(getLaneLabel(lane)).width)) + 14;
    drawGrid(height);
    for (const kind of Object.keys(KINDS)) drawBars(kind);
    context.fillStyle = getColour("text");
    for (const time of run.resumes) {
      for (let y = axisHeight; y < height && time >= from; y += 6) context.fillRect(timeToX(time), y, 1, 3);
    }
    context.globalAlpha = 0.15;
    if (dragRange) context.fillRect(dragRange[0], axisHeight, dragRange[1] - dragRange[0], height);
  }

  function drawGrid(height) {
    const minimum = ((to - from) * 110) / Math.max(width - gutter, 110);
    const tick = TICKS.find((interval) => interval >= minimum) ?? Math.ceil(minimum / 43200) * 43200;
    for (let n = Math.ceil(from / tick); n * tick <= to; n++) {
      const x = timeToX(n * tick), label = formatDuration(n * tick);
      context.fillStyle = getColour("border");
      context.fillRect(x, 2, 1, height);
      context.fillStyle = getColour("muted");
      if (x + context.measureText(label).width + 5 < width) context.fillText(label, x + 5, 8);
    }
    run.lanes.forEach((lane, row) => {
      context.fillStyle = getColour("muted");
      context.fillText(getLaneLabel(lane), 0, axisHeight + (row + 0.5) * laneHeight);
      context.fillStyle = getColour("border");
      if (lane.host !== run.lanes[row - 1]?.host) context.fillRect(0, axisHeight + row * laneHeight, width, 1);
    });
  }

  function drawBars(selectedKind) {
    const fill = getColour(selectedKind), labelColour = getColour("card");
    run.lanes.forEach((lane, row) => {
      const y = axisHeight + row * laneHeight;
      for (const [start, end, step, kind] of lane.bars) {
        if (kind !== selectedKind || end < from || start > to) continue;
        const x = Math.max(gutter, timeToX(start)), span = Math.min(width, timeToX(end)) - x;
        const minimum = kind === "generate" || kind === "audit" ? 1 : 1.5;
        context.fillStyle = fill;
        context.fillRect(x, y + 3, Math.max(minimum, span > 3 ? span - 1 : span + 0.5), laneHeight - 5);
        const label = span > 18 && laneHeight >= 18 && run.steps[step]?.key;
        context.fillStyle = labelColour;
        if (label && context.measureText(label).width < span - 10) context.fillText(label, x + 5, y + laneHeight / 2 + 1);
      }
    });
  }

  function findBarAt({ offsetX, offsetY }) {
    const lane = offsetX >= gutter && run.lanes[Math.floor((offsetY - axisHeight) / laneHeight)];
    const getDistance = ([start, end]) => Math.max(timeToX(start) - offsetX, offsetX - timeToX(end), 0);
    const candidates = lane ? lane.bars.filter((bar) => getDistance(bar) <= 3 && run.steps[bar[2]]) : [];
    return candidates.sort((a, b) => getDistance(a) - getDistance(b))[0];
  }

  function setZoom(range) {
    [from, to] = range;
    queryNode("#reset-zoom").hidden = range === fullRange;
    drawTimeline();
  }

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    dragRange = [event.offsetX, event.offsetX];
  });
  canvas.addEventListener("pointermove", (event) => {
    const bar = !dragRange && findBarAt(event);
    tooltip.hidden = !bar;
    if (dragRange) {
      dragRange[1] = event.offsetX;
      drawTimeline();
    } else if (bar) {
      const [start, end, step, kind] = bar, { key, title } = run.steps[step];
      tooltip.textContent = `Step ${key}: ${title}\n${KINDS[kind]}, ${formatDuration(end - start)}`;
      tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - 360))}px`;
      tooltip.style.top = `${event.clientY + 16}px`;
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    if (!dragRange) return;
    const [left, right] = [dragRange[0], event.offsetX].sort((a, b) => a - b);
    dragRange = null;
    if (right - left > 4 && xToTime(right) - xToTime(left) > 0.005) return setZoom([xToTime(left), xToTime(right)]);
    drawTimeline();
    const bar = findBarAt(event);
    tooltip.hidden = true;
    if (bar) openStep(run.steps[bar[2]]);
  });
  canvas.addEventListener("pointercancel", () => { dragRange = null; drawTimeline(); });
  canvas.addEventListener("pointerleave", () => { tooltip.hidden = true; });
  queryNode("#reset-zoom").addEventListener("click", () => setZoom(fullRange));
  addEventListener("resize", drawTimeline);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawTimeline);
  queryNode("#legend").append(...Object.entries(KINDS).map(([kind, name]) => createNode("span", kind, name)));
  if (run.resumes.length) queryNode("#legend").append("┊ Resumed");
  drawTimeline();
}
