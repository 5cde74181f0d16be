// Compiled with a source map, so that its lines move. It writes Node's own trace, and waits.
declare const require: (name: string) => any;

interface Unused {
  first: number;
  second: number;
}

enum Colour {
  Red,
  Green,
}

class Server {
  constructor(private readonly colour: Colour) {}

  handle(this: Server, _request?: Unused): void {
    [this.colour].forEach(function respond(): void {
      park();
    });
  }
}

function park(): void {
  require("node:fs").writeFileSync("trace.txt", new Error().stack);
  require("node:fs").writeSync(1, "ready\n");
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}

new Server(Colour.Red).handle();
