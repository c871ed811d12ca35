// Drives VS Code in a browser through the generated set-up: node vscode.js URL CHROMIUM LINE CONFIGURATION PICTURE
const { chromium } = require("playwright-core");
const [url, executablePath, line, configuration, picture] = process.argv.slice(2);

(async () => {
  const args = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  const page = await browser.newPage({ viewport: { width: 1280, height: 720 } });
  page.setDefaultTimeout(100000);
  const command = async (text, shown) => {
    await page.keyboard.press("F1");
    await page.locator(".quick-input-box input").fill(text);
    await page.locator(".quick-input-list", { hasText: shown }).waitFor();
    await page.keyboard.press("Enter");
  };
  const status = (text) => page.locator(".statusbar", { hasText: text }).waitFor();
  try {
    await page.goto(url);
    await status("debugpy is ready");
    await page.locator(".explorer-item", { hasText: "train.py" }).dblclick();
    await status("Ln 1,");
    await command(`:${line}`, "Go to line");
    await page.keyboard.press("F9");
    if (configuration.endsWith("attach")) await page.keyboard.press("F5");
    else await command(`debug ${configuration}`, configuration);
    const paused = page.locator(".debug-call-stack .thread", { hasText: /paused/i });
    await page.locator(".debug-top-stack-frame-line").first().waitFor();
    await page.waitForTimeout(8000); // for ranks that are still importing torch
    for (const pane of ["Watch", "Breakpoints"]) await page.locator(".pane-header h3", { hasText: pane }).click();
    await page.keyboard.press("F10");
    await status(`Ln ${Number(line) + 1},`);
    await command(">Debug Console: Focus on Debug Console View", "Debug Console");
    for (const expression of ["@all epoch", "@all round(loss.item(), 2)", "@all model"]) {
      await page.waitForTimeout(700);
      await page.keyboard.insertText(expression);
      await page.keyboard.press("Enter");
    }
    await page.locator(".repl", { hasText: "tensors" }).waitFor();
    console.log(`paused threads: ${await paused.count()}`);
    console.log((await page.locator(".repl .evaluation-result").allInnerTexts()).join("\n"));
    await page.screenshot({ path: picture });
    await page.keyboard.press("Shift+F5");
    await page.locator(".debug-top-stack-frame-line").first().waitFor({ state: "detached" });
  } catch (error) {
    await page.screenshot({ path: picture });
    throw error;
  } finally {
    await browser.close();
  }
})();
