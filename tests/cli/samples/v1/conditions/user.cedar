@id("one-deploy") @budget("1")
forbid (principal, action == Action::"run", resource == Program::"deploy");

@id("customer-data") @marks("customers")
permit (principal, action == Action::"read", resource in Path::"$PROJECT/customers");

@id("no-mail-after-customers")
forbid (principal, action == Action::"run", resource == Program::"mail")
when { context.marks.contains("customers") };

@id("migrate-needs-tokens") @signers("palisade-person/79438a86631acdaf+175b2b02+AUVMHXVl9V22sje2PJYbPICcUdK7b0z8jR/Y92fUmWOs")
forbid (principal, action == Action::"run", resource == Program::"migrate")
unless { context.scopes.contains("db") && context.evidence.contains("tested") };

@id("two-for-wipe") @reason("It takes two.") @approvers("palisade-person/e678e5f80874d32d+0da19539+AaLkMc/jYh/sSHnCiUp6kTxRkoCED1ezIFAMd6NqrykY")
forbid (principal, action == Action::"run", resource == Program::"wipe")
unless { context.approved };
