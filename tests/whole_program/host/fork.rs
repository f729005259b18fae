//! The heap is locked last before a fork, and usable first after it.

use super::succeed_on_both;
use crate::support::Scratch;

macro_rules! cases {
    ($($case:ident $(with $variable:literal)?,)*) => {$(
        #[test]
        fn $case() {
            let scratch = Scratch::new();
            let library = scratch.compile("host_library.c", "library.so", &["-shared"]);
            let program = scratch.compile("host_fork.c", "fork", &[library.to_str().unwrap()]);
            succeed_on_both(&scratch, program, |it| it.arg(stringify!($case))$(.env($variable, "1"))?);
        }
    )*};
}

cases! {
    a_prepare_handler_waits_for_a_thread_in_malloc with "LIBRARY_LOCKS",
    handlers_wait_for_new_threads_that_allocate with "LIBRARY_AWAITS",
    a_thread_allocates_with_the_streams_locked,
    a_thread_registers_handlers_meanwhile,
    a_thread_looks_up_users_meanwhile,
    several_threads_fork_at_once,
    every_other_way_to_start_a_process_works,
    a_signal_handler_forks_inside_malloc,
    the_child_of_a_raw_clone_is_the_first_to_allocate,
}
