import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { Observability } from "@mastra/observability";
import { OtelExporter } from "@mastra/otel-exporter";
import { z } from "zod";

import { scripted } from "./model.mjs";

export function modes(_library, exporter) {
  const mode = (streams) => async (leadsScript, researchersScript, bodies, abortSignal) => {
    const inputSchema = z.object({ q: z.string() });
    const tool = ([id, execute]) => [
      id,
      createTool({ id, description: id, inputSchema, execute, requireApproval: id === "guarded" }),
    ];
    const stopWhen = ({ steps }) => steps.length >= 3 || steps.at(-1).toolCalls.some((c) => c.toolName === "finish");
    const agent = (id, script, more) =>
      new Agent({
        ...{ id, name: id, description: id, instructions: "Help.", model: scripted(script) },
        ...{ tools: Object.fromEntries(Object.entries(bodies).map(tool)), defaultOptions: { stopWhen }, ...more },
      });
    const delegates = { name: "agent-researcher", args: { prompt: "Find it." } };
    const script = leadsScript.map((line) => (line.name === "researcher" ? delegates : line));
    const lead = agent("lead", script, { agents: { researcher: agent("researcher", researchersScript) } });
    // The spans go to the exporter that is given, and the address is never used.
    const provider = { custom: { endpoint: "http://127.0.0.1:1", protocol: "http/json" } };
    const otel = new OtelExporter({ provider, exporter, signals: { logs: false } });
    const observability = new Observability({ configs: { default: { serviceName: "test", exporters: [otel] } } });
    new Mastra({ agents: { lead }, observability, logger: false });
    try {
      await (await lead[streams ? "stream" : "generate"]("How is Acme doing?", { abortSignal })).text;
    } catch {}
    await new Promise((done) => setTimeout(done, 50));
    await observability.getDefaultInstance().flush();
  };
  return { plain: mode(false), streamed: mode(true) };
}
