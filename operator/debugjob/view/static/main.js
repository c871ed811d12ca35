const RETRY_MILLISECONDS = 2000;
const LOG_MILLISECONDS = 5000;
const token = new URLSearchParams(location.search).get("token") ?? "";
const ask = (path, query) => fetch(`${path}?${new URLSearchParams({ token, ...query })}`);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function stateInWords({ state, phase, lookedAt }) {
  if (page.isFrozen) return "A frozen page, without values, messages or logs";
  if (state === "live") return `● Live; verdict and stacks from ${new Date(1000 * lookedAt).toLocaleTimeString()}`;
  return { loading: "Loading…", ended: `The job has ${phase?.toLowerCase()}`, saved: "Saved evidence" }[state] ?? "Not live";
}

function showProblem(words) {
  Object.assign(byId("problem"), { hidden: !words, textContent: words });
}

function drawLog() {
  byId("log-section").hidden = page.isFrozen;
  byId("log-title").textContent = page.chosen === null ? "Log" : `Log of rank ${page.chosen}`;
  const before = byId("log").querySelector("pre");
  const position = before && before.scrollTop + before.clientHeight < before.scrollHeight - 4 ? before.scrollTop : Infinity;
  redraw("log", [page.detail?.log, page.detail?.problem], () => {
    if (page.chosen === null) return muted("Choose a rank to see its log.");
    if (!page.detail) return muted("Loading…");
    return page.detail.log ? make("pre", { tabindex: 0 }, page.detail.log) : muted(sentence(page.detail.problem || "it has printed nothing."));
  });
  const after = byId("log").querySelector("pre");
  if (after && after !== before) after.scrollTop = Math.min(position, after.scrollHeight);
}

function draw() {
  const model = page.model;
  if (!model) return;
  const count = model.ranks?.rank.length;
  document.title = `${model.job}: ${model.findings?.[0].verdict ?? model.state}`;
  byId("job").textContent = model.job;
  byId("facts").textContent = [model.phase, count && `${number(count)} rank${count > 1 ? "s" : ""}`, model.attempt > 1 && `attempt ${model.attempt}`]
    .filter(Boolean).join(" · ");
  byId("state").textContent = stateInWords(model);
  byId("all").hidden = page.chosen === null;
  showProblem({
    deleted: "This job has been deleted. What you see is the last that was known.",
    unreachable: `The job cannot be reached: ${model.problem}. Trying again; what you see is the last that was known.`,
  }[model.state]);
  drawFindings(model);
  if (!model.ranks) return;
  drawMap(model);
  drawCharts(model);
  drawHang(model);
  drawStacks(model);
  drawLog();
}

function choose(rank) {
  if (rank === page.chosen) return;
  Object.assign(page, { chosen: rank, detail: null });
  if (document.activeElement !== byId("choice") || rank === null) byId("choice").value = rank ?? "";
  draw();
  fetchDetail();
}

async function fetchDetail() {
  const rank = page.chosen;
  if (rank === null || page.isFrozen || document.hidden) return;
  const detail = await ask("rank", { rank }).then((answer) => answer.json()).catch(() => null);
  if (detail && rank === page.chosen) {
    page.detail = detail;
    draw();
  }
}

async function follow() {
  for (;;) {
    // A page that nobody sees asks for nothing, so the job is left alone.
    while (document.hidden && page.model) await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
    const answer = await ask("state", { after: page.model?.version ?? 0 }).catch(() => null);
    if (answer?.ok) {
      page.model = answer.status === 200 ? await answer.json().catch(() => page.model) : page.model;
      draw();
    } else {
      byId("state").textContent = "Not live";
      showProblem("debugjob view has ended, or cannot be reached. What you see is the last that was known; run it again for a new address.");
      await pause(RETRY_MILLISECONDS);
    }
  }
}

function start() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement.style;
  byId("theme").addEventListener("click", () => {
    root.colorScheme = (root.colorScheme || (dark.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
    draw();
  });
  byId("choice").addEventListener("input", ({ target }) => {
    if (target.value === "") choose(null);
    else if (page.model?.ranks?.rank.includes(target.valueAsNumber)) choose(target.valueAsNumber);
  });
  byId("all").addEventListener("click", () => choose(null));
  byId("colour").addEventListener("change", draw);
  addEventListener("keydown", ({ key }) => key === "Escape" && choose(null));
  addEventListener("resize", draw);
  dark.addEventListener("change", draw);
  listenToTheMap();
  page.model = JSON.parse(byId("frozen").textContent);
  page.isFrozen = page.model !== null;
  if (page.isFrozen) return draw();
  setInterval(fetchDetail, LOG_MILLISECONDS);
  follow();
}

start();
