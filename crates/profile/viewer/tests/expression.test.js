// The viewer's regular expressions, against those of JavaScript itself.

const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { test } = require("node:test");

const source = readFileSync(`${__dirname}/../src/expression.js`, "utf8");
const Expression = new Function(`${source.replace("export ", "")} return Expression;`)();

const PIECES =
  "a b A . ( ) ( ) (?: | * + ? *? {2} {1,} {0,2} ^ $ \\b \\B \\w \\. [ab] [^a] [ ] { } -";

let seed = 1;
function pick(choices, most) {
  const below = (limit) => {
    seed = (seed * 48271) % 2147483647;
    return seed % limit;
  };
  return Array.from({ length: below(most + 1) }, () => choices[below(choices.length)]).join("");
}

test("random expressions match what JavaScript's do, or are refused as they are", () => {
  const outcomes = { true: 0, false: 0 };
  for (let round = 0; round < 20_000; round++) {
    const [pattern, flags] = [pick(PIECES.split(" "), 7), round % 2 ? "i" : ""];
    let theirs;
    try {
      theirs = new RegExp(pattern, flags);
    } catch {
      assert.throws(() => new Expression(pattern, flags), /not a regular expression/);
      continue;
    }
    const ours = new Expression(pattern, flags);
    for (let tries = 0; tries < 8; tries++) {
      const text = pick("aabA.- ]{", 6);
      assert.equal(ours.test(text), theirs.test(text), `/${pattern}/${flags} in "${text}"`);
      outcomes[theirs.test(text)]++;
    }
  }
  assert.ok(outcomes.true > 5000 && outcomes.false > 5000);
});

test("what cannot be searched quickly is refused", () => {
  assert.throws(() => new Expression("(a{1000}){1000}", ""), /too complex/);
  assert.throws(() => new Expression("(a)\\1", ""), /refers back/);
  assert.throws(() => new Expression("^(?!std)", ""), /looks around/);
});
