//! Each fault, in a small kernel that has it, beside the kernel that does not.

use crate::Fault;
use crate::code::Module;
use crate::machine::Machine;
use crate::memory::{Region, address_of};

/// Runs `body` on two blocks of 64 threads. `%in` has the words 0 to 127, `%out` has room for as many,
/// `%t` and `%i` number the thread in its block and in the launch, and `%from` and `%to` point at its own words.
fn run(body: &str) -> Result<Vec<u32>, Fault> {
    let text = format!(
        ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry test(.param .u64 a, .param .u64 b)
        {{
            .reg .b64 %in; .reg .b64 %out; .reg .b64 %from; .reg .b64 %to; .reg .b64 %a<3>;
            .reg .b32 %t; .reg .b32 %i; .reg .b32 %r<4>; .reg .f32 %f<2>; .reg .f64 %d; .reg .pred %p;
            .shared .align 16 .b8 tile[256];
            ld.param.u64 %in, [a]; ld.param.u64 %out, [b];
            mov.u32 %t, %tid.x; mov.u32 %i, %ctaid.x; mad.lo.s32 %i, %i, 64, %t;
            mad.wide.s32 %from, %i, 4, %in; mad.wide.s32 %to, %i, 4, %out;
            mov.u64 %a0, tile; mad.wide.s32 %a1, %t, 4, %a0;
            {body}
            ret;
        }}"
    );
    let module = Module::parse(&text).map_err(|failure| failure.0)?;
    let (mut machine, words) =
        (Machine::default(), (0..128u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    machine.global = vec![Some(Region::holding(&words)), Some(Region::new(512))];
    machine
        .launch(&module.functions["test"], [2, 64], &[0, 1].map(address_of))
        .map_err(|failure| failure.0)?;
    let out = machine.global.pop().flatten().unwrap().bytes;
    Ok(out.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

fn each(value: impl Fn(u32) -> u32) -> Result<Vec<u32>, Fault> {
    Ok((0..128).map(value).collect())
}

#[test]
fn it_refuses_what_it_does_not_know() {
    for body in [
        "ex2.approx.f32 %f0, %f1;",
        "add.f32 %f0, 0f00000000, 0f00000000;",
        "add.rn.ftz.f32 %f0, 0f00000000, 0f00000000;",
        "red.global.add.f32 [%to], %f0;",
        "add.s32 %r0, %r9, 1;",
        "add.s32 %r0, %a0, 1;",
        "add.s32 %r0, %f0, 1;",
        "add.s32 %r0, %t;",
        "mov.f32 %f0, 1;",
        "bra nowhere;",
        ".local .b8 stack[8];",
        ".shared .align 16 .b8 large[49000];",
        "shfl.sync.bfly.b32 %r0, %t, 1, 31, 255;",
        "ld.global.v4.f64 {%d, %d, %d, %d}, [%in];",
    ] {
        assert_eq!(run(body), Err(Fault::Refused), "{body}");
    }
    assert!(Module::parse(".version 8.0\n.target sm_90\n.address_size 64\n").is_err());
}

#[test]
fn it_catches_accesses_out_of_bounds() {
    assert_eq!(run("ld.global.b32 %r0, [%from]; st.global.b32 [%to], %r0;"), each(|i| i));
    for body in [
        "ld.global.b32 %r0, [%from+4];",
        "ld.global.b32 %r0, [%from+-4];",
        "st.global.b32 [%to+4], %t;",
        "st.shared.b32 [%a1+4], %t;",
    ] {
        assert_eq!(run(body), Err(Fault::OutOfBounds), "{body}");
    }
}

#[test]
fn it_catches_misaligned_accesses() {
    let vector = |offset: u32| {
        run(&format!("ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%in+{offset}]; st.global.b32 [%to], %r3;"))
    };
    assert_eq!(vector(16), each(|_| 7));
    assert_eq!(vector(8), Err(Fault::Misaligned));
    assert_eq!(run("st.shared.b32 [%a0+2], %t;"), Err(Fault::Misaligned));
}

#[test]
fn it_catches_reads_of_what_is_unwritten() {
    assert_eq!(run("st.global.b32 [%to], %t; ld.global.b32 %r0, [%to];"), each(|i| i % 64));
    for body in [
        "ld.global.b32 %r0, [%to];",
        "st.global.u8 [%to], %t; ld.global.b32 %r0, [%to];",
        "ld.shared.b32 %r0, [%a1];",
        "add.s32 %r0, %r1, 1;",
        // Each block has shared memory of its own.
        "setp.gt.s32 %p, %i, 63; @%p st.shared.b32 [%a1], %t; ld.shared.b32 %r0, [%a1];",
    ] {
        assert_eq!(run(body), Err(Fault::Unwritten), "{body}");
    }
}

#[test]
fn it_catches_races_in_shared_memory() {
    let swap = |first: &str, second: &str| {
        run(&format!(
            "st.shared.b32 [%a1], %i; bar.sync 0; st.shared.b32 [%a1], %i; {first}
            xor.b32 %r0, %t, 63; mad.wide.s32 %a2, %r0, 4, %a0; ld.shared.b32 %r1, [%a2]; {second}
            st.shared.b32 [%a1], %r1; st.global.b32 [%to], %r1;"
        ))
    };
    assert_eq!(swap("bar.sync 0;", "bar.sync 0;"), each(|i| i ^ 63));
    assert_eq!(swap("", "bar.sync 0;"), Err(Fault::Race));
    assert_eq!(swap("bar.sync 0;", ""), Err(Fault::Race));
    assert_eq!(run("st.shared.b32 [%a0], %t;"), Err(Fault::Race));
    // The writer is among the readers, whichever of them runs first.
    for writer in [0, 63] {
        let body = format!(
            "st.shared.b32 [%a1], %t; bar.sync 0; ld.shared.b32 %r0, [%a0];
            setp.eq.s32 %p, %t, {writer}; @%p st.shared.b32 [%a0], %t;"
        );
        assert_eq!(run(&body), Err(Fault::Race));
    }
}

#[test]
fn it_catches_races_in_global_memory() {
    assert_eq!(run("red.global.add.u32 [%in], %t; ld.volatile.global.b32 %r0, [%in];"), each(|_| 0));
    for body in [
        "mad.wide.s32 %a2, %t, 4, %out; bar.sync 0; st.global.b32 [%a2], %t; bar.sync 0;",
        "red.global.add.u32 [%in], %t; ld.global.b32 %r0, [%in];",
        "st.global.b32 [%from], %t; ld.global.nc.b32 %r0, [%from];",
    ] {
        assert_eq!(run(body), Err(Fault::Race), "{body}");
    }
}

#[test]
fn it_catches_divergent_barriers_and_shuffles() {
    let shuffle = "shfl.sync.bfly.b32 %r0, %i, 5, 31, -1; st.global.b32 [%to], %r0;";
    assert_eq!(run(shuffle), each(|i| i ^ 5));
    assert!(run(&format!("setp.lt.s32 %p, %t, 32; @%p ret; {shuffle}")).is_ok());
    for body in [
        &format!("setp.lt.s32 %p, %t, 31; @%p ret; {shuffle}"),
        "setp.lt.s32 %p, %t, 32; @%p ret; bar.sync 0;",
        "setp.lt.s32 %p, %t, 32; @%p bra other; bar.sync 0; ret; other: bar.sync 0;",
    ] {
        assert_eq!(run(body), Err(Fault::Divergent), "{body}");
    }
}

#[test]
fn arithmetic_has_the_edges_of_the_isa() {
    assert_eq!(run("div.s32 %r0, 1, %t;"), Err(Fault::Undefined));
    for (body, want) in [
        ("shl.b32 %r0, 1, 32;", 0),
        ("shr.b32 %r0, -1, 31;", 1),
        ("div.s32 %r0, -7, 2;", -3),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0),
        ("cvt.rzi.s32.f64 %r0, 0d7FF8000000000000;", i32::MIN),
        ("cvt.rzi.s32.f32 %r0, 0f7F800000;", i32::MAX),
        ("cvt.rni.f32.f32 %f0, 0f40200000; cvt.rzi.s32.f32 %r0, %f0;", 2),
        ("setp.ne.f32 %p, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 0, %p;", 0),
        ("setp.neu.f32 %p, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 0, %p;", 1),
    ] {
        assert_eq!(run(&format!("{body} st.global.b32 [%to], %r0;")), each(|_| want as u32), "{body}");
    }
}
