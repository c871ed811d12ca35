-- Drives nvim-dap through the generated set-up, as a user would.
vim.opt.runtimepath:append(os.getenv("NVIM_DAP"))
dofile(".nvim.lua")
local dap = require("dap")

local function stopped_at(line)
  assert(vim.wait(60000, function()
    local session = dap.session()
    return session and session.stopped_thread_id and session.current_frame and session.current_frame.line == line
  end, 20), "no stop at line " .. line)
  print("stopped at " .. vim.fn.line(".") .. "\n")
end

vim.cmd.edit("main.py")
vim.fn.cursor(10, 1)
dap.toggle_breakpoint()
vim.ui.select = function(items, _, choose)
  choose(vim.iter(items):find(function(item) return item.name == os.getenv("CHOICE") end))
end
dap.continue()
stopped_at(10)
vim.wait(1500) -- a rank that the editor resumed by itself would show below
dap.step_over()
stopped_at(11)
local answer
dap.session():evaluate({ expression = "@all step, loss", context = "repl" }, function(_, body) answer = body.result end)
vim.wait(20000, function() return answer ~= nil end, 20)
print(answer .. "\n")
dap.disconnect({ terminateDebuggee = false })
vim.wait(5000, function() return dap.session() == nil end, 20)
vim.cmd("qall!")
