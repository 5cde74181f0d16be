// An HTTP server on the loopback address, under load from its own clients.
const http = require("node:http");

function render(request, response) {
  const rows = Array.from({ length: 200 }, (_, id) => ({ id, path: request.url }));
  response.end(JSON.stringify(rows));
}

const server = http.createServer(render).listen(0, "127.0.0.1", async () => {
  const agent = new http.Agent({ keepAlive: true });
  const target = { host: "127.0.0.1", port: server.address().port, agent };
  const get = () => new Promise((done) => http.get(target, (reply) => reply.resume().on("end", done)));
  const hasTime = require("./budget.js")(process.argv[2]);
  const client = async () => {
    while (hasTime()) await get();
  };
  await Promise.all(Array.from({ length: 8 }, client));
  agent.destroy();
  server.close();
});
