// Rules for every device. No user can lift a forbid here. For example:
//
// @id("no-customer-data")
// @reason("Customer exports stay out of an agent's reach.")
// forbid (principal, action == Action::"read", resource in Glob::"$PROJECT/**/customers/**");
//
// @id("company-mirror")
// @reason("Packages come from our mirror.")
// permit (principal, action == Action::"connect", resource in Domain::"mirror.example.com");
