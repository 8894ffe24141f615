// A language model of the AI SDK's kind, which Mastra takes too, that follows a script.
let calls = 0;

export function scripted(script) {
  function reply({ abortSignal }) {
    abortSignal?.throwIfAborted();
    const line = script.shift();
    if (line instanceof Error) throw line;
    const usage = { inputTokens: { total: 10 }, outputTokens: { total: 5 } };
    if (typeof line === "string") {
      return { content: [{ type: "text", text: line }], finishReason: { unified: "stop" }, usage, warnings: [] };
    }
    const part = { type: "tool-call", toolCallId: `call_${++calls}`, toolName: line.name };
    const content = [{ ...part, input: JSON.stringify(line.args) }];
    return { content, finishReason: { unified: "tool-calls" }, usage, warnings: [] };
  }

  async function doStream(options) {
    const { content, finishReason, usage } = reply(options);
    const text = ["start", "delta", "end"].map((each) => ({ type: `text-${each}`, id: "1", delta: content[0].text }));
    const parts = content[0].type === "text" ? text : content;
    return { stream: ReadableStream.from([...parts, { type: "finish", finishReason, usage }]) };
  }

  const identity = { specificationVersion: "v3", provider: "scripted", modelId: "small", supportedUrls: {} };
  return { ...identity, doGenerate: async (options) => reply(options), doStream };
}
