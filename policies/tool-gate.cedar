// The rules of `palisade tool-gate check`. Each id is that of a check in the receipt.

@id("input_valid")
@reason("A required field is blank.")
forbid (principal, action == Action::"call", resource)
unless { context has invocation && context.invocation.blank.isEmpty() };

@id("input_valid")
@reason("The invocation is for another tool than the metadata describes.")
forbid (principal, action == Action::"call", resource)
unless { context has invocation && context.invocation.sameTool };

@id("target_allowed")
@reason("The target is not among the tool's allowed targets.")
forbid (principal, action == Action::"call", resource)
unless { context has invocation && context.invocation.targetListed };

@id("trace_present")
@reason("A tool that changes state, or needs review, must be invoked with a trace id.")
forbid (principal, action == Action::"call", resource)
when {
  context has invocation && !context.invocation.traced &&
  (resource.mutating || context.invocation.reviewable)
};

@id("idempotency")
@reason("A tool that changes state must be idempotent.")
forbid (principal, action == Action::"call", resource)
when { resource.mutating && !resource.idempotent };

@id("review_gate")
@reason("A person must review this invocation.")
forbid (principal, action == Action::"call", resource)
when { resource.risk == "critical" || (context has invocation && context.invocation.reviewable) }
unless { context.approved };
