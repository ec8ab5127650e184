// The strict pack: the default rules, and a question before anything leaves or is installed.

@id("strict-hide-personal-files")
@reason("Personal documents have no part in the work.")
forbid (principal, action in [Action::"read", Action::"write", Action::"execute"], resource)
when { resource in [Path::"~/Documents", Path::"~/Downloads", Path::"~/Desktop", Path::"~/Pictures"] }
unless { resource in [Path::"$PROJECT", Path::"$GIT_DIR"] };

@id("strict-ask-push")
@reason("A push takes work off this machine.")
forbid (principal, action == Action::"run", resource == Program::"git")
when { context.subcommand == "push" }
unless { context.approved || context.flags.containsAny(["-n", "--dry-run"]) };

@id("strict-ask-install")
@reason("Installing a package runs other people's code.")
forbid (principal, action == Action::"run", resource)
when {
  [
    Program::"npm", Program::"pnpm", Program::"yarn", Program::"bun", Program::"pip",
    Program::"pip3", Program::"uv", Program::"poetry", Program::"cargo", Program::"go",
    Program::"gem"
  ].contains(resource) && context.words.containsAny(["install", "i", "add", "get"])
}
unless { context.approved };

@id("strict-ask-changing-tools")
@reason("This MCP tool may change something outside the project.")
forbid (principal, action == Action::"call", resource)
when { resource.mutating && !resource.builtin }
unless { context.approved };
