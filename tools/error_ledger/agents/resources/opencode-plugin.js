// Sends OpenCode's events to error-ledger's hook, and adds the hook's messages to the model's context.
import { spawn } from "node:child_process";

const HOOK_COMMAND = ["error-ledger-hook", "opencode"];
const TIMEOUT_MS = 5000;
const NOTICE_DURATION_MS = 20000;
// A longer retry delay indicates a usage limit, for which OpenCode reports no error.
const USAGE_LIMIT_DELAY_MS = 60000;

export const ErrorLedger = async ({ client, directory }) => {
  const loadedAt = Date.now();
  const pendingHooks = new Set();
  const messagesByPartId = new Map();
  const modelsBySession = new Map();
  const unanalyzedSessions = new Set();
  const notesBySession = new Map();
  // The root session of each sub-agent, with which it is analyzed.
  const subAgents = new Map();

  const showNotice = (message) => {
    // `opencode run` has no interface that could show a toast.
    if (process.argv.includes("run")) console.error(message);
    else client.tui.showToast({ body: { message, variant: "warning", duration: NOTICE_DURATION_MS } }).catch(() => {});
  };

  // Resolves to the message for the model, or to "". It never rejects, because an exception would replace the tool's result.
  const runHook = (name, sessionID, fields) => {
    const hookMessage = new Promise((resolve) => {
      const child = spawn(HOOK_COMMAND[0], HOOK_COMMAND.slice(1), { stdio: ["pipe", "pipe", "ignore"], timeout: TIMEOUT_MS });
      let reply = "";
      child.stdout.on("data", (chunk) => (reply += chunk));
      child.stdin.on("error", () => {});
      child.on("error", () => resolve(""));
      child.on("close", () => resolve(reply));
      const session = { session_id: sessionID, cwd: directory, started_at: loadedAt / 1000, ...modelsBySession.get(sessionID) };
      child.stdin.end(JSON.stringify({ hook_event_name: name, root_session_id: subAgents.get(sessionID), ...session, ...fields }));
    })
      .then((reply) => {
        const { systemMessage, hookSpecificOutput } = JSON.parse(reply);
        if (systemMessage) showNotice(systemMessage);
        return hookSpecificOutput?.additionalContext ?? "";
      })
      .catch(() => "")
      .finally(() => pendingHooks.delete(hookMessage));
    pendingHooks.add(hookMessage);
    return hookMessage;
  };

  const getToolErrorMessage = (part) => {
    if (!messagesByPartId.has(part.id)) {
      const call = { tool_name: part.tool, tool_input: part.state.input, tool_use_id: part.callID };
      messagesByPartId.set(part.id, runHook("PostToolUseFailure", part.sessionID, { ...call, error: part.state.error }));
    }
    return messagesByPartId.get(part.id);
  };

  return {
    "chat.message": async ({ sessionID }, { message }) => {
      const route = { model: message?.model?.modelID, provider: message?.model?.providerID };
      if (!notesBySession.has(sessionID)) notesBySession.set(sessionID, runHook("SessionStart", sessionID, route));
      else if (!subAgents.has(sessionID)) runHook("UserPromptSubmit", sessionID, route);
    },

    // The system prompt is built for each request. The note stays constant, so the prompt cache stays valid.
    "experimental.chat.system.transform": async ({ sessionID }, output) => {
      const note = await notesBySession.get(sessionID);
      if (note) output.system.push(note);
    },

    "tool.execute.after": async (input, output) => {
      if (!Number.isInteger(output?.metadata?.exit)) return;
      const call = { tool_name: input.tool, tool_input: input.args, tool_use_id: input.callID };
      const result = { tool_response: output.output, exit_code: output.metadata.exit };
      const hookMessage = await runHook("PostToolUse", input.sessionID, { ...call, ...result });
      if (hookMessage) output.output += `\n\n${hookMessage}`;
    },

    // A tool that throws skips the hook above. This transform applies to one request, so it is repeated for each.
    "experimental.chat.messages.transform": async (_, output) => {
      for (const part of output.messages.flatMap((message) => message.parts)) {
        if (part.type !== "tool" || part.state.status !== "error" || part.state.time?.end < loadedAt) continue;
        const hookMessage = await getToolErrorMessage(part);
        if (hookMessage && !part.state.error.endsWith(hookMessage)) part.state.error += `\n\n${hookMessage}`;
      }
    },

    event: async ({ event: { type, properties } }) => {
      const { sessionID, status, error, info } = properties ?? {};
      if (type === "message.updated" && info?.modelID) {
        modelsBySession.set(info.sessionID, { model: info.modelID, provider: info.providerID });
      } else if (type === "session.created" && info?.parentID) {
        subAgents.set(info.id, subAgents.get(info.parentID) ?? info.parentID);
      } else if (type === "session.error" && sessionID && error) {
        runHook("ProviderError", sessionID, { error });
      } else if (type === "session.status" && status.type === "retry" && status.next - Date.now() > USAGE_LIMIT_DELAY_MS) {
        const responseHeaders = { "retry-after": String(Math.round((status.next - Date.now()) / 1000)) };
        runHook("ProviderError", sessionID, { error: { name: "APIError", data: { message: status.message, responseHeaders } } });
      } else if (type === "session.status" && status.type === "busy" && !subAgents.has(sessionID)) {
        unanalyzedSessions.add(sessionID);
      } else if (type === "session.idle" && unanalyzedSessions.delete(sessionID)) {
        runHook("SessionIdle", sessionID);
      }
    },

    // OpenCode does not wait for event handlers at exit, but it does wait for dispose.
    dispose: async () => {
      for (const sessionID of unanalyzedSessions) runHook("SessionEnd", sessionID);
      await Promise.all(pendingHooks);
    },
  };
};
