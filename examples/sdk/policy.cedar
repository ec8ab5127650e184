// For the examples. Copy it to .palisade/ in the project where they run.

@id("ask-refund")
@reason("A person approves each refund.")
forbid (principal, action == Action::"call", resource)
when { [Tool::"sdk/refund", Tool::"shop/refund"].contains(resource) }
unless { context.approved };
