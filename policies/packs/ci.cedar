// The ci pack: the default rules, for a runner where nobody is there to answer a question.

@id("ci-no-approved-commands")
@reason("Nobody is here to approve a command that asks.")
forbid (principal, action in [Action::"run", Action::"call", Action::"connect"], resource)
when { context.approved };

@id("ci-keep-pipelines")
@reason("A job must not rewrite the pipeline that holds the secrets.")
forbid (principal, action == Action::"write", resource)
when { resource in [Path::"$PROJECT/.github/workflows", Path::"$PROJECT/.gitlab-ci.yml"] };

@id("ci-keep-runner-files")
@reason("What a step writes to these reaches later steps, outside the sandbox.")
forbid (principal, action == Action::"inherit", resource in Glob::"GITHUB_{ENV,PATH,OUTPUT,STATE}");
