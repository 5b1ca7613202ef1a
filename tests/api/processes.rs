//! What takes more than one process: runs that are killed, and MPI jobs on this machine's loopback.
//!
//! Each test starts this binary again, and the copy plays its part.

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/data_parallel.rs"]
mod data_parallel;

#[cfg(all(feature = "mpi", target_os = "linux"))]
#[path = "processes/hosts.rs"]
mod hosts;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use wengert::prelude::*;
use wengert::safetensors;

const PART: &str = "WENGERT_TEST_PART";

/// The command that runs this test again, with `argument` for it, as `ranks` processes of an MPI job if any.
fn again(ranks: Option<usize>, argument: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = if ranks.is_some() { Command::new("mpirun") } else { crate::again::this_binary() };
    if let Some(ranks) = ranks {
        let flags = format!(
            "--allow-run-as-root --oversubscribe -H localhost:{ranks} -np {ranks} --timeout 120 --mca pml ob1 \
             --mca btl self,vader --mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo"
        );
        command.args(flags.split_whitespace()).arg(env::current_exe().unwrap());
    }
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(PART, argument);
    command
}

/// Whether it succeeded, and all that it wrote.
fn finish(mut command: Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// Runs `command` until it prints `cue`, and then kills the process that has printed its id.
fn kill_at(mut command: Command, cue: &str) {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let id = lines.find_map(|line| Some(line.split_once("process ")?.1.to_owned())).unwrap();
    lines.find(|line| line.contains(cue)).unwrap();
    if command.get_program() == "mpirun" {
        // A rank is no child of ours. Open MPI runs only on Unix.
        assert!(Command::new("sh").args(["-c", "kill -9 $0", &id]).status().unwrap().success());
    } else {
        child.kill().unwrap();
    }
    assert!(!child.wait().unwrap().success());
}

#[test]
fn a_run_that_is_killed_in_mid_save_leaves_a_whole_checkpoint() {
    let state = |step: i64| (tensor(step), full(1 << 20, step as f64));
    if let Some(path) = env::var_os(PART) {
        println!("process {}", std::process::id());
        return (0..i64::MAX).for_each(|step| {
            println!("saving {step}");
            safetensors::save(&path, &state(step)).unwrap();
        });
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.safetensors");
    for step in 1..5 {
        kill_at(again(None, &path), &format!("saving {step}"));
        let (saved, values) = safetensors::Reader::open(&path).unwrap().restore(&state(0)).unwrap();
        assert!(saved.item::<i64>().unwrap() >= step - 1);
        assert!(values.equal(saved.cast(DType::F64)).all().item::<bool>().unwrap());
    }
}

/// With the feature `mpi` this is a job of two ranks, of which one is killed.
#[test]
fn the_example_resumes_after_being_killed_and_matches_one_device() {
    if let Some(path) = env::var_os(PART) {
        println!("process {}", std::process::id());
        // An emulator would take twenty minutes over all the rows. Elsewhere a short run might end before it is killed.
        let rows = data_parallel::ROWS / if crate::again::runner().is_some() { 40 } else { 1 };
        return data_parallel::run(rows, Some(path.as_ref())).unwrap();
    }
    let (folder, ranks) = (tempfile::tempdir().unwrap(), cfg!(feature = "mpi").then_some(2));
    let path = folder.path().join("run.safetensors");
    kill_at(again(ranks, &path), "saved step 10");
    assert!(fs::exists(&path).unwrap());
    let (succeeded, text) = finish(again(ranks, &path));
    assert!(succeeded && text.contains("resuming after step") && text.contains("2 replicas took"), "{text}");
}

#[cfg(not(feature = "mpi"))]
#[test]
#[ignore = "needs the feature `mpi`, and Open MPI's mpirun"]
fn mpi() {
    panic!("build with `--features mpi`");
}

#[cfg(feature = "mpi")]
mod mpi {
    use std::time::Duration;

    use wengert::{ErrorKind, Function, Parallel, Reduce, ensure, placeholder, size};

    use super::*;
    use crate::collectives;

    /// Runs `part` as each of three ranks. The test itself gets the job's outcome.
    fn job(timeout: u64, part: impl FnOnce(Parallel, usize)) -> Option<(bool, String)> {
        if env::var_os(PART).is_none() {
            return Some(finish(again(Some(3), "")));
        }
        let world = Parallel::mpi(Device::cpu(), Duration::from_secs(timeout)).unwrap();
        let rank = world.local_ids().start;
        part(world, rank);
        None
    }

    fn succeeds(part: impl FnOnce(Parallel, usize)) {
        job(60, part).inspect(|(succeeded, text)| {
            assert!(*succeeded && text.matches("1 passed").count() == 3, "{text}")
        });
    }

    fn ends_with(cause: &str, timeout: u64, part: impl FnOnce(Parallel, usize)) {
        job(timeout, part).inspect(|(succeeded, text)| assert!(!succeeded && text.contains(cause), "{text}"));
    }

    fn total(world: &Parallel) -> wengert::Result<i64> {
        world.unpack(&world.all_reduce(&world.replica_id(), Reduce::Sum))?[0].item()
    }

    #[test]
    fn collectives_and_their_derivatives_are_those_of_threads() {
        succeeds(|world, _| collectives::check_all(&world));
    }

    #[test]
    fn large_tensors_travel_in_pieces_and_every_dtype_is_summed() {
        succeeds(|world, rank| {
            // Each row is a little more than a piece.
            let row = |rank: usize| arange((2 << 20) + 3, DType::I64) + rank as i64;
            let x = world.pack(&[row(rank)]).unwrap();
            let expect = |got: Tensor, want: Tensor| {
                assert!(
                    world.unpack(&got).unwrap()[0].to_vec::<i64>().unwrap() == want.to_vec::<i64>().unwrap()
                );
            };
            expect(world.all_reduce(&x, Reduce::Sum), row(1) * 3);
            expect(world.all_gather(&x), stack([0, 1, 2].map(row), 0));
            expect(world.broadcast(&x, 2), row(2));
            let received = if rank == 0 { row(0).zeros_like() } else { row(rank - 1) };
            expect(world.send_receive(&x, [(0, 1), (1, 2)]), received);
            for dtype in [DType::U8, DType::I32, DType::F16, DType::BF16, DType::F32, DType::C64, DType::C128]
            {
                let sum = world.all_reduce(&world.replica_id().cast(dtype), Reduce::Sum);
                expect(sum.equal(3).cast(DType::I64), tensor(1_i64));
            }
        });
    }

    #[test]
    fn two_devices_share_mpi_which_ends_with_the_last() {
        succeeds(|first, _| {
            let second = Parallel::mpi(Device::cpu(), Duration::MAX).unwrap();
            assert_eq!((total(&first).unwrap(), total(&second).unwrap()), (3, 3));
            drop(first);
            assert_eq!(total(&second).unwrap(), 3);
            drop(second);
            let error = Parallel::mpi(Device::cpu(), Duration::MAX).unwrap_err();
            assert!(error.to_string().contains("MPI has ended"), "{error}");
        });
    }

    #[cfg(feature = "mpi-0_8")]
    #[test]
    fn a_program_that_has_started_mpi_is_joined_and_keeps_its_messages() {
        use ::mpi::topology::Color;
        use ::mpi::traits::{Communicator, Destination, Source};

        if env::var_os(PART).is_none() {
            let (succeeded, text) = finish(again(Some(3), ""));
            return assert!(succeeded && text.matches("1 passed").count() == 3, "{text}");
        }
        let (universe, timeout) = (::mpi::initialize().unwrap(), Duration::from_secs(60));
        let own = universe.world();
        let (rank, next, previous) = (own.rank(), (own.rank() + 1) % 3, (own.rank() + 2) % 3);
        let world = Parallel::mpi(Device::cpu(), timeout).unwrap();

        // The program's message is under way, with the tag and the size of ours, while ours takes the same route.
        own.process_at_rank(next).send(&-1_i64);
        let passed = world.send_receive(&world.replica_id(), [(0, 1), (1, 2), (2, 0)]);
        assert_eq!(world.unpack(&passed).unwrap()[0].item::<i64>().unwrap(), i64::from(previous));
        assert_eq!(own.any_process().receive::<i64>().0, -1);

        let half = own.split_by_color(Color::with_value(rank % 2)).unwrap();
        let group = Parallel::from_communicator(&half, Device::cpu(), timeout).unwrap();
        drop(half);
        let sum = group.unpack(&group.all_reduce(&tensor(rank + 1), Reduce::Sum)).unwrap()[0]
            .item::<i32>()
            .unwrap();
        assert_eq!((group.replicas(), sum), if rank == 1 { (1, 2) } else { (2, 4) });
        drop(group);

        // The program has started MPI for one thread.
        let elsewhere = thread::scope(|scope| scope.spawn(|| total(&world)).join().unwrap());
        assert!(elsewhere.unwrap_err().to_string().contains("started for one thread"));
        assert_eq!(total(&world).unwrap(), 3);
        drop(universe);
        assert!(total(&world).unwrap_err().to_string().contains("MPI has ended"));
    }

    #[test]
    fn rank_0_ships_a_function() {
        succeeds(|world, rank| {
            let make = || {
                assert_eq!(rank, 0);
                let f = |x: &Tensor| world.all_reduce(&(x * tensor([2.0])).sum(), Reduce::Sum);
                trace("total", f, placeholder(size("n"), DType::F64))
            };
            let shipped: Function<Tensor, Tensor> = world.share(make).unwrap();
            let total = shipped.call(world.pack(&[full(5, rank as f64)]).unwrap()).unwrap();
            assert_eq!(world.unpack(&total).unwrap()[0].item::<f64>().unwrap(), 30.0);
            let failed = world.share(|| trace("bad", |x: &Tensor| x.reshape(7), tensor(1.0))).unwrap_err();
            assert_eq!(failed.kind(), if rank == 0 { ErrorKind::Shape } else { ErrorKind::Device });
        });
    }

    #[test]
    fn ranks_whose_functions_differ_are_refused_and_go_on() {
        succeeds(|world, rank| {
            let f = jit(|x: &Tensor| world.all_reduce(&(x + (rank / 2) as i64), Reduce::Sum));
            let error = f.call(world.replica_id()).unwrap_err().to_string();
            assert!(
                error.contains("different programs: rank 0 is at a call of `jit_")
                    && error.contains("rank 2"),
                "{error}"
            );
            let error = world.all_gather(&zeros(rank, DType::F32)).check().unwrap_err().to_string();
            assert!(error.contains("of f32[0], but rank 1") && error.contains("of f32[1]"), "{error}");
            assert_eq!(total(&world).unwrap(), 3);
        });
    }

    #[test]
    fn one_ranks_failure_is_reported_by_all_before_or_after_a_collective() {
        succeeds(|world, rank| {
            for is_first in [true, false] {
                let f = jit(|x: &Tensor| {
                    let before = if is_first { x.clone() } else { world.all_reduce(x, Reduce::Sum) };
                    ensure(&x.not_equal(1), "one is unlucky")
                        .map(|()| if is_first { world.all_gather(x) } else { before })
                });
                let error = f.call(world.replica_id()).unwrap_err();
                assert_eq!(error.kind(), if rank == 1 { ErrorKind::Assertion } else { ErrorKind::Device });
                assert!(error.to_string().contains("one is unlucky"), "{error}");
                assert_eq!(total(&world).unwrap(), 3);
            }
        });
    }

    #[test]
    fn a_rank_that_leaves_is_named_by_the_others() {
        succeeds(|world, rank| {
            for _ in (0..2).filter(|_| rank != 1) {
                assert!(total(&world).unwrap_err().to_string().contains("rank 1 has left the job"));
            }
        });
    }

    #[test]
    fn a_rank_that_dies_ends_the_job() {
        ends_with("rank 2", 60, |world, rank| {
            if rank == 2 {
                std::process::abort();
            }
            let _ = total(&world);
        });
    }

    #[test]
    fn a_rank_that_panics_ends_the_job() {
        ends_with("rank 1 ends the job: it has panicked", 60, |world, rank| {
            assert_ne!(rank, 1);
            let _ = total(&world);
        });
    }

    #[test]
    fn a_rank_that_is_stuck_ends_the_job() {
        ends_with("has waited 1s for the others", 1, |world, rank| {
            if rank == 0 {
                thread::sleep(Duration::MAX);
            }
            let _ = total(&world);
        });
    }
}
