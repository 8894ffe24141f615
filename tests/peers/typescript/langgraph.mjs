import { LangChainInstrumentation } from "@arizeai/openinference-instrumentation-langchain";
import * as callbacks from "@langchain/core/callbacks/manager";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { MemorySaver, interrupt } from "@langchain/langgraph";
import { AIMessage, createAgent, tool } from "langchain";
import { z } from "zod";

let calls = 0;

class Scripted extends BaseChatModel {
  constructor(script) {
    super({});
    this.script = script;
  }

  _llmType() {
    return "scripted";
  }

  bindTools() {
    return this;
  }

  async _generate() {
    const line = this.script.shift();
    if (line instanceof Error) throw line;
    const text = typeof line === "string" ? line : "";
    const tool_calls = text ? [] : [{ ...line, id: `call_${++calls}` }];
    return { generations: [{ text, message: new AIMessage({ content: text, tool_calls }) }] };
  }
}

export function modes() {
  new LangChainInstrumentation().manuallyInstrument(callbacks);

  async function plain(lead, researcher, bodies, signal) {
    async function agent(name, script, functions, checkpointer) {
      const schema = z.object({ q: z.string() });
      const tools = Object.entries({ ...functions, guarded: async () => interrupt("Send it?") }).map(([key, body]) =>
        tool(body, { name: key, description: key, schema, returnDirect: key === "finish" }),
      );
      const question = { messages: [{ role: "user", content: "How is Acme doing?" }] };
      const config = { recursionLimit: 7, signal, ...(checkpointer && { configurable: { thread_id: "1" } }) };
      const made = createAgent({ name, tools, checkpointer, model: new Scripted(script) });
      return (await made.invoke(question, config)).messages.at(-1).content;
    }
    const functions = { ...bodies, researcher: () => agent("researcher", researcher, bodies) };
    await agent("lead", lead, functions, new MemorySaver()).catch(() => {});
  }
  return { plain };
}
