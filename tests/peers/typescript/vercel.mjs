import { z } from "zod";

import { scripted } from "./model.mjs";

export async function modes(library) {
  globalThis.AI_SDK_LOG_WARNINGS = false;
  const ai = await import(library === "vercel6" ? "ai6" : "ai");
  if (library === "vercel7") ai.registerTelemetry(new (await import("@ai-sdk/otel")).OpenTelemetry());

  const mode = (streams, records) => async (lead, researcher, bodies, abortSignal) => {
    async function agent(name, script, functions) {
      const inputSchema = z.object({ q: z.string() });
      const tool = ([key, execute]) => [key, ai.tool({ inputSchema, execute, needsApproval: key === "guarded" })];
      const options = {
        model: scripted(script),
        prompt: "How is Acme doing?",
        tools: Object.fromEntries(Object.entries(functions).map(tool)),
        stopWhen: [ai.stepCountIs(3), ai.hasToolCall("finish")],
        experimental_telemetry: { isEnabled: true, functionId: name, recordInputs: records, recordOutputs: records },
        abortSignal,
      };
      return (streams ? ai.streamText({ ...options, onError() {} }) : await ai.generateText(options)).text;
    }
    await agent("lead", lead, { ...bodies, researcher: () => agent("researcher", researcher, bodies) }).catch(() => {});
  };
  return { plain: mode(false, true), streamed: mode(true, true), private: mode(false, false) };
}
