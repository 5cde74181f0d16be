-- Two methods that are both called as `run`.
local function spin(seconds)
  local stop = os.clock() + seconds
  while os.clock() < stop do end
end

local parser, writer = {}, {}
function parser.run()
  spin(0.1)
end
function writer.run()
  spin(0.1)
end

parser.run()
writer.run()
-- A name can be read only while its process lives.
os.execute("sleep 0.3")
