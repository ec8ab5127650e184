// This project's rules, on top of the built-in ones. A forbid binds at once; a permit counts after
// `palisade policy trust`. To use one of these examples, take away its slashes.
//
// @id("keep-migrations")
// @reason("A migration that has shipped must not change.")
// forbid (principal, action == Action::"write", resource in Glob::"$PROJECT/migrations/*");
//
// @id("reach-staging")
// permit (principal, action == Action::"connect", resource in Domain::"staging.example.com");
