// Real LangChain JS runs. `node scenarios.mjs NAME` prints one's events; test_javascript.py has the outcomes.
import { setTimeout as sleep } from "node:timers/promises";
import { ChatPromptTemplate } from "@langchain/core/prompts";
import { StringOutputParser } from "@langchain/core/output_parsers";
import { Command, MemorySaver, MessagesAnnotation, START, StateGraph, interrupt } from "@langchain/langgraph";
import { createReactAgent } from "@langchain/langgraph/prebuilt";
import { AIMessage, ToolMessage, createAgent, createMiddleware, tool } from "langchain";
import { modelCallLimitMiddleware, modelRetryMiddleware, toolCallLimitMiddleware } from "langchain";
import { z } from "zod";

import { ScriptedModel, call } from "./model.mjs";
import { printEvents } from "./print-events.mjs";

const QUESTION = { messages: [{ role: "user", content: "How is Acme doing?" }] };
const THREAD = { configurable: { thread_id: "conversation-7" } };

const makeTool = (name, body) => tool(body, { name, description: "A tool.", schema: z.object({}) });
const agent = (name, tools, script, options) =>
  createAgent({ name, tools, model: new ScriptedModel(...script), ...options });
const oldAgent = (name, tools, script) => createReactAgent({ name, tools, llm: new ScriptedModel(...script) });
const asTool = (name, inner) => makeTool(name, async () => (await inner.invoke(QUESTION)).messages.at(-1).content);
const search = (ms = 0) => makeTool("search", () => sleep(ms, "Error rates fell by 3%"));
const failing = (name) =>
  makeTool(name, async () => {
    throw new TypeError("rate limit exceeded");
  });
const researcher = (ms) => agent("researcher", [search(ms)], [call("search")]);
const analyst = () => agent("analyst", [], [new Error("model overloaded")]);
// With any such middleware, a tool's exception ends the run.
const strict = { middleware: [createMiddleware({ name: "strict", wrapToolCall: (request, next) => next(request) })] };
const retrying = { middleware: [modelRetryMiddleware({ maxRetries: 1, initialDelayMs: 0 })] };
const overloaded = () => new Error("model overloaded");
const print = (graph, input = QUESTION, config = {}) => printEvents(graph, input, config).catch(() => {});

async function printPlainly(graph) {
  try {
    for await (const event of graph.streamEvents(QUESTION, { version: "v2" })) console.log(JSON.stringify(event));
  } catch {}
}

const scenarios = {
  uncaught: () => print(agent("lead", [failing("fetch_report")], [call("fetch_report")], strict)),

  parallel_delegations: () => {
    const tools = [asTool("ask_researcher", researcher(20)), asTool("ask_analyst", analyst())];
    return print(agent("lead", tools, [[call("ask_analyst"), call("ask_researcher")]]));
  },

  parallel_delegations_in_one_node: () => {
    const inner = oldAgent("researcher", [search(20)], [call("search")]);
    const broken = oldAgent("analyst", [], [new Error("model overloaded")]);
    const tools = [asTool("ask_researcher", inner), asTool("ask_analyst", broken)];
    return print(oldAgent("lead", tools, [[call("ask_analyst"), call("ask_researcher")]]));
  },

  nested_delegations: () => {
    const manager = agent("manager", [asTool("consult", researcher())], [call("consult")]);
    return print(agent("lead", [asTool("ask", manager)], [call("ask")]));
  },

  failure_swallowed_by_the_tool: () => {
    const ask = makeTool("ask", () => analyst().invoke(QUESTION).catch(() => "No news."));
    return print(agent("lead", [ask], [call("ask")]));
  },

  hand_off: () => {
    const transfer = makeTool("transfer_to_researcher", (_, { toolCall }) => {
      const messages = [new ToolMessage({ content: "Transferred.", tool_call_id: toolCall.id })];
      return new Command({ goto: "researcher", graph: Command.PARENT, update: { messages } });
    });
    const team = new StateGraph(MessagesAnnotation)
      .addNode("triage", oldAgent("triage", [transfer], [call("transfer_to_researcher")]), { ends: ["researcher"] })
      .addNode("researcher", researcher().graph)
      .addEdge(START, "triage");
    return print(team.compile({ name: "team" }));
  },

  interrupt_and_resume: async () => {
    const send = makeTool("send_email", () => (interrupt("Send it?") ? "sent" : "not sent"));
    const lead = agent("lead", [send], [call("send_email")], { checkpointer: new MemorySaver() });
    await print(lead, QUESTION, THREAD);
    await print(lead, new Command({ resume: true }), THREAD);
  },

  silent_death_then_another_run: async () => {
    await printPlainly(agent("lead", [failing("fetch_report")], [call("fetch_report")], strict));
    await printPlainly(agent("lead", [search()], [call("search")]));
    await printPlainly(agent("lead", [], [new Error("model overloaded")]));
    await printPlainly(agent("nightly", [search()], [call("search")]));
  },

  runs_side_by_side: () =>
    Promise.all([
      print(agent("lead", [search(20)], [call("search")]), QUESTION, THREAD),
      print(agent("lead", [failing("fetch_report")], [call("fetch_report")]), QUESTION, {
        configurable: { thread_id: "conversation-8" },
      }),
    ]),

  retries_run_out: () => {
    const inner = agent("analyst", [], [overloaded(), overloaded()], retrying);
    return print(agent("lead", [asTool("ask", inner)], [call("ask")]));
  },

  a_retry_works: () => print(agent("lead", [], [overloaded()], retrying)),

  model_call_limit: () => {
    const middleware = [modelCallLimitMiddleware({ runLimit: 1, exitBehavior: "end" })];
    return print(agent("lead", [search()], [call("search")], { middleware }));
  },

  tool_call_limit: () => {
    const middleware = [toolCallLimitMiddleware({ runLimit: 1, exitBehavior: "end" })];
    return print(agent("lead", [search()], [call("search"), call("search")], { middleware }));
  },

  ended_on_purpose: () => {
    const hook = () => ({ messages: [new AIMessage("Closed today.")], jumpTo: "end" });
    const middleware = [createMiddleware({ name: "hours", afterModel: { canJumpTo: ["end"], hook } })];
    return print(agent("lead", [search()], [call("search")], { middleware }));
  },

  withheld_reply: () => {
    const model = new ScriptedModel();
    const message = new AIMessage({ content: "", response_metadata: { finish_reason: "content_filter" } });
    model._generate = async () => ({ generations: [{ text: "", message }] });
    return print(createAgent({ name: "lead", tools: [], model }));
  },

  answers_after_its_last_tool_fails: () => {
    const last = Object.assign(failing("fetch_report"), { returnDirect: true });
    return print(agent("lead", [last], [call("fetch_report")]));
  },

  last_tool_works: () => print(agent("lead", [Object.assign(search(), { returnDirect: true })], [call("search")])),

  plain_chain: () => {
    const prompt = ChatPromptTemplate.fromMessages([["user", "{question}"]]);
    const chain = prompt.pipe(new ScriptedModel("Fine.")).pipe(new StringOutputParser());
    return print(chain.withConfig({ runName: "answer" }), { question: "How is Acme doing?" });
  },
};

await scenarios[process.argv[2]]();
