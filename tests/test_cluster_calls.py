"""The tests of a lone server, on three nodes: each call goes to the next, and each job has a subtask on all."""

import pytest

import test_ingest
import test_server
import test_shadow
import test_swap

REUSED = {
    test_server: """
        a_component_in_use_cannot_be_deleted
        the_examples_deploy_and_finish pause_resume_rescale_stop_and_delete a_job_starts_from_the_savepoint_of_another
        a_change_that_cannot_start_leaves_the_job_as_it_was
    """,
    test_ingest: """
        a_request_is_taken_once_for_its_key_even_across_a_crash with_dead_letters_a_bad_line_is_taken metrics
        back_pressure_answers_429_and_loses_nothing a_key_of_several_fields broadcast_state_in_pages
        a_tap_and_the_logs_go_on_across_swaps_and_restarts the_commands_print_json
    """,
    test_swap: """
        swaps_that_race_are_put_in_order timers_and_windows_carry_over pending_lookups_are_read_and_asked_again
        operators_that_change_together_swap_at_one_cut a_version_that_could_not_read_the_input_needs_force
        a_version_that_fails_soon_is_rolled_back a_migration_is_tried_first_and_bars_the_way_back
        a_record_that_waited_through_a_swap_is_not_late_after_a_restart
    """,
    test_shadow: """
        a_candidate_is_compared_on_a_fork_of_state_and_then_promoted a_sample_has_whole_keys
        timers_and_broadcast_state_are_forked a_function_without_a_key_and_a_lookup
    """,
}
for module, names in REUSED.items():
    globals().update({f"test_{name}": getattr(module, f"test_{name}") for name in names.split()})


@pytest.fixture
def server(new_cluster):
    return new_cluster(3)
