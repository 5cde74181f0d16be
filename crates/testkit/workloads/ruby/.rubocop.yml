AllCops:
  TargetRubyVersion: 3.1
  NewCops: disable
  SuggestExtensions: false
# The workloads make odd calls on purpose.
Lint/UnreachableLoop:
  Enabled: false
Lint/UnusedMethodArgument:
  Enabled: false
