@id("refunds")
@reason("The agent may refund up to 500 euros.")
permit (principal, action == Action::"speak", resource == Commitment::"refund")
when {
  context has currency && context.currency == "EUR" &&
  context has amountMinor && context.amountMinor <= 50000
};

@id("ask-large-refund")
@reason("A person approves a refund of more than 50 euros.")
forbid (principal, action == Action::"speak", resource == Commitment::"refund")
when { context has amountMinor && context.amountMinor > 5000 }
unless { context.approved };
