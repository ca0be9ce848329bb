name: fmoe-doctor
description: Checks the job's Mixture-of-Experts stack on its GPUs, and fails the job on what got worse.
inputs:
  backend:
    description: cuda, hip or cpu. Naming it keeps a job that has lost its GPU from passing on the CPU.
    required: true
  level:
    description: quick, standard or deep.
    default: standard
  command:
    description: A serve command, such as vllm serve MODEL -tp 4. Its MoE layer is checked, and it is not started.
    default: ""
  accept:
    description: A file of known failures, each with a reason and a last day.
    default: ""
  baseline:
    description: An earlier report to gate on.
    default: ""
  arguments:
    description: More options for check, split at white space, such as --strict --require moe_align=tuned.
    default: ""
  name:
    description: Names the reports, which are written to fmoe-reports/NAME.json, .xml and .html.
    default: report
outputs:
  verdict:
    description: safe, degraded, unverified or unsafe. Empty after bad usage.
    value: ${{ steps.check.outputs.verdict }}
  arguments:
    description: What to add to the command when the verdict is degraded, such as --moe-backend triton.
    value: ${{ steps.check.outputs.arguments }}
runs:
  using: composite
  steps:
    - id: check
      shell: bash
      run: '"$GITHUB_ACTION_PATH/check.sh"'
      env:
        BACKEND: ${{ inputs.backend }}
        LEVEL: ${{ inputs.level }}
        COMMAND: ${{ inputs.command }}
        ACCEPT: ${{ inputs.accept }}
        BASELINE: ${{ inputs.baseline }}
        ARGUMENTS: ${{ inputs.arguments }}
        NAME: ${{ inputs.name }}
