//! A test binary's `main`: decides where each test runs, and reports like libtest.

use std::collections::{HashMap, HashSet};
use std::env;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::session::{self, Place, Session};
use crate::{Machine, Test, runner};

/// Runs `tests` under the usual libtest arguments. Each is listed as `machine::module::function`.
pub fn main(tests: Vec<Test>) -> ExitCode {
    let mut names = HashSet::new();
    for test in &tests {
        assert!(names.insert(&test.name), "two tests are called {}", test.name);
    }
    let test_named = |name: &String| tests.iter().find(|test| test.name == *name).expect(name);

    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, name] if flag == runner::RUN_BODY => runner::run_body(test_named(name)),
        [flag, name, names @ ..] if flag == runner::RUN_ALL => {
            let machine = Machine::every().find(|machine| machine.name() == name).expect(name);
            runner::run_all(machine, names.iter().map(test_named));
        }
        _ => return run_everywhere(&tests),
    }
    ExitCode::SUCCESS
}

fn run_everywhere(tests: &[Test]) -> ExitCode {
    let mut arguments = Arguments::from_args();
    // Results arrive in order, and one guest already keeps several cores busy.
    arguments.test_threads = Some(1);

    let mut plan = Plan { arguments: &arguments, files: HashMap::new(), trials: Vec::new() };
    for machine in Machine::every() {
        let host_will_do = machine.is_here();
        let (on_host, in_guest) = tests
            .iter()
            .filter(|test| test.machines.contains(&machine))
            .partition(|test| test.harmless && host_will_do);
        plan.add(machine, Place::Host, on_host);
        plan.add(machine, Place::Guest, in_guest);
    }

    let conclusion = libtest_mimic::run(&arguments, plan.trials);
    if !arguments.list {
        let skipped = match conclusion.num_ignored {
            0 => String::new(),
            count => format!(", {count} could not run"),
        };
        println!("{} passed, {} failed{skipped}", conclusion.num_passed, conclusion.num_failed);
    }
    conclusion.exit_code()
}

struct Plan<'a> {
    arguments: &'a Arguments,
    /// By variable, so that each file is built once.
    files: HashMap<String, Result<PathBuf, String>>,
    trials: Vec<Trial>,
}

impl Plan<'_> {
    fn add(&mut self, machine: Machine, place: Place, tests: Vec<&Test>) {
        let label = |test: &Test| format!("{}::{}", machine.name(), test.name);
        let (mut runnable, mut files) = (Vec::new(), Vec::new());
        for test in tests {
            let unselected = Trial::test(label(test), || Err("this test was not run".into()));
            if self.arguments.list
                || self.arguments.is_filtered_out(&unselected)
                || self.arguments.is_ignored(&unselected)
            {
                self.trials.push(unselected);
            } else if let (Place::Guest, Some(reason)) = (place, session::why_no_guests()) {
                self.trials.push(Trial::ignorable_test(label(test), || cannot_run(reason)));
            } else {
                match self.locate_files(test) {
                    Ok(found) => {
                        files.extend(found);
                        runnable.push(test);
                    }
                    Err(reason) => {
                        self.trials.push(Trial::test(label(test), || Err(reason.into())))
                    }
                }
            }
        }
        files.sort();
        files.dedup();

        let session = Arc::new(Mutex::new(Session::new(machine, place, &runnable, &files)));
        let verbose = self.arguments.nocapture || self.arguments.show_output;
        for test in runnable {
            let (session, name) = (Arc::clone(&session), test.name.clone());
            self.trials.push(Trial::test(label(test), move || {
                let report = session.lock().unwrap().next_report(&name)?;
                if let Some(failure) = report.failure {
                    return Err(format!("{}\n{failure} ({place:?})", report.output).into());
                }
                if verbose {
                    print!("{}({place:?}, {:.1} s) ", report.output, report.seconds);
                }
                Ok(())
            }));
        }
    }

    fn locate_files(&mut self, test: &Test) -> Result<Vec<(String, PathBuf)>, String> {
        let located = test.files.iter().map(|file| {
            let path = self.files.entry(file.variable()).or_insert_with(|| file.locate());
            Ok((file.variable(), path.clone()?))
        });
        located.collect()
    }
}

/// The verdict on a test that needs a guest where none can boot: a failure in CI, else a notice.
pub fn cannot_run(reason: &str) -> Result<Completion, Failed> {
    let in_ci = env::var("CI").is_ok_and(|value| !matches!(&*value, "" | "0" | "false"));
    let message = format!("needs a guest; {reason}");
    if in_ci { Err(message.into()) } else { Ok(Completion::ignored_with(message)) }
}
