// `node play.mjs LIBRARY DIRECTORY` runs each scenario on a real library, and saves what that exported.
import { writeFileSync } from "node:fs";
import { JsonTraceSerializer } from "@opentelemetry/otlp-transformer";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";

Object.assign(process.env, {
  DO_NOT_TRACK: "1",
  MASTRA_AUTO_REFRESH_PROVIDERS: "false",
  MASTRA_OFFLINE: "1",
  MASTRA_TELEMETRY_DISABLED: "1",
  LANGSMITH_TRACING: "false",
  LANGCHAIN_TRACING_V2: "false",
});

const call = (name, args = { q: "Acme" }) => ({ name, args });
const lookups = (count) => Array(count).fill(call("lookup"));
const ANSWER = "Here is the answer.";
const asks = [call("researcher"), ANSWER];
const busy = () => new Error("model is overloaded");

// The scripts of the lead and of its sub-agent. A line is an answer, a call, or an error to throw.
// An agent may take three turns. `finish` ends a run on purpose, and `guarded` needs approval.
const SCENARIOS = {
  healthy: [asks, [call("lookup"), "Found it."]],
  tool_throws: [[call("broken"), ANSWER]],
  returned_failure: [[call("soft"), ANSWER]],
  bad_arguments: [[call("lookup", { wrong: 1 }), call("search"), ANSWER]],
  bad_arguments_mended: [[call("lookup", { wrong: 1 }), call("lookup"), ANSWER]],
  unknown_tool: [[call("nothing"), ANSWER]],
  retried: [[call("flaky"), call("flaky"), ANSWER]],
  other_work: [[call("flaky"), call("flaky", { q: "Globex" }), ANSWER]],
  lead_dies: [[busy()]],
  sub_agent_dies: [asks, [call("lookup"), busy()]],
  sub_agent_at_limit: [asks, lookups(9)],
  lead_at_limit: [lookups(9)],
  stops_on_purpose: [[call("finish")]],
  waits_for_approval: [[call("guarded")]],
  aborted: [[call("abort"), ANSWER]],
};

function toolBodies(controller) {
  let tries = 0;
  const fine = async () => "42";
  const broken = async () => Promise.reject(new Error("database is down"));
  const abort = async () => (controller.abort(), new Promise((done) => setTimeout(done, 20, "42")));
  const soft = async () => ({ success: false, error: "no such customer" });
  const flaky = () => (tries++ ? fine() : broken());
  return { lookup: fine, search: fine, finish: fine, guarded: fine, broken, soft, flaky, abort };
}

const [library, directory] = process.argv.slice(2);
const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
const { modes } = await import(`./${library.replace(/\d/, "")}.mjs`);

for (const [mode, run] of Object.entries(await modes(library, exporter))) {
  for (const [name, [lead, researcher = []]] of Object.entries(SCENARIOS)) {
    const controller = new AbortController();
    await run([...lead], [...researcher], toolBodies(controller), controller.signal);
    await new Promise((done) => setTimeout(done, 50)); // a stream's spans end after its reader has the last part
    writeFileSync(`${directory}/${mode}.${name}`, JsonTraceSerializer.serializeRequest(exporter.getFinishedSpans()));
    exporter.reset();
  }
}
