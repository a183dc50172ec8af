"""`{output_dir}` and `{input_dir}` in a program's arguments. test_warm_restart.py has them across a warm restart."""

import json

from tests.conformance.jobs import ends, texts, write_script

AS_TYPED = ["{epoch:02d}", '{"a": {}}', "{", "{OUTPUT_DIR}", "{ output_dir }", "${output_dir}", "{output_dir!r}"]
AS_TYPED += ["output_dir = 'a'; open(f'{output_dir}/b')", "open('{input_dir}/b'.format(input_dir='a'))"]
SHELL = """printf "%f" FOLDER --lang "fr" FOLDER --model='rf' FOLDER; python -c "print(f'{1}')" 'FOLDER'"""


def test_the_tasks_folders_are_filled_in_and_other_braces_stay_as_typed(jobs):
    source = """
        print(json.dumps([str(OUTPUTS), os.environ["TFRUN_INPUT_DIR"], sys.argv]))
        if ATTEMPT == 1:
            crash()
    """
    arguments = ["{output_dir}", "--to={output_dir}/{epoch}.keras", "{input_dir}:{input_dir}", *AS_TYPED]
    arguments.append(SHELL.replace("FOLDER", "{output_dir}"))
    job = jobs.submit(script=write_script(source, "{output_dir}.py"), args=arguments, workers=1)
    ends(job, "Succeeded", restarts=1)

    for attempt in (1, 2):
        ((outputs, inputs, (script, *given)),) = map(json.loads, texts(job, attempt=attempt))
        assert script.endswith("{output_dir}.py")
        assert given.pop() == SHELL.replace("FOLDER", outputs)
        assert given == [outputs, f"--to={outputs}/{{epoch}}.keras", f"{inputs}:{inputs}", *AS_TYPED]
