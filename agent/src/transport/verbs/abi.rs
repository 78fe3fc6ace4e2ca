//! The structures and calls of libibverbs that we use, as `infiniband/verbs.h` declares them. The library
//! is loaded at run time, so that neither the build nor a host without it needs it.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use libloading::Library;

pub const ACCESS_LOCAL_WRITE: c_int = 1;
pub const QPT_UD: u32 = 4;
pub const QPS_INIT: u32 = 1;
pub const QPS_RTR: u32 = 2;
pub const QPS_RTS: u32 = 3;
pub const QP_STATE: c_int = 1;
pub const QP_PKEY_INDEX: c_int = 1 << 4;
pub const QP_PORT: c_int = 1 << 5;
pub const QP_QKEY: c_int = 1 << 6;
pub const QP_SQ_PSN: c_int = 1 << 16;
pub const WR_SEND: u32 = 2;
pub const SEND_SIGNALED: u32 = 1 << 1;
pub const EVENT_CQ_ERR: u32 = 0;
pub const EVENT_QP_FATAL: u32 = 1;
pub const EVENT_DEVICE_FATAL: u32 = 8;

/// Something that only the library looks into.
pub type Handle = *mut c_void;

/// The start of `ibv_context`. The calls of the data path are inline in the header, and go through this.
#[repr(C)]
pub struct Context {
    _device: Handle,
    _ops_0_to_10: [usize; 11],
    pub poll_cq: unsafe extern "C" fn(Handle, c_int, *mut Wc) -> c_int,
    pub req_notify_cq: unsafe extern "C" fn(Handle, c_int) -> c_int,
    _ops_13_to_24: [usize; 12],
    pub post_send: unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int,
    pub post_recv: unsafe extern "C" fn(*mut Qp, *mut RecvWr, *mut *mut RecvWr) -> c_int,
    _ops_27_to_31: [usize; 5],
    _cmd_fd: c_int,
    pub async_fd: c_int,
}

/// The start of `ibv_comp_channel`.
#[repr(C)]
pub struct CompChannel {
    _context: Handle,
    pub fd: c_int,
}

/// The start of `ibv_mr`.
#[repr(C)]
pub struct Mr {
    _context_to_length: [usize; 4],
    _handle: u32,
    pub lkey: u32,
}

pub type Qp = c_void;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RecvWr {
    pub wr_id: u64,
    pub next: *mut RecvWr,
    pub sg_list: *mut Sge,
    pub num_sge: c_int,
}

/// With the `ud` member of its union.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SendWr {
    pub wr_id: u64,
    pub next: *mut SendWr,
    pub sg_list: *mut Sge,
    pub num_sge: c_int,
    pub opcode: u32,
    pub send_flags: u32,
    pub _imm_data: u32,
    pub ah: Handle,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
    pub _rest: [u64; 9],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Wc {
    pub wr_id: u64,
    pub status: u32,
    _opcode_and_vendor_err: [u32; 2],
    pub byte_len: u32,
    _imm_data_to_wc_flags: [u32; 4],
    _pkey_index: u16,
    pub slid: u16,
    _sl_and_path_bits: [u8; 2],
}

#[derive(Default)]
#[repr(C)]
pub struct QpInitAttr {
    pub _qp_context: Handle,
    pub send_cq: Handle,
    pub recv_cq: Handle,
    pub _srq: Handle,
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub _max_inline_data: u32,
    pub qp_type: u32,
    pub _sq_sig_all: c_int,
}

#[derive(Default)]
#[repr(C, align(8))]
pub struct AhAttr {
    pub dgid: [u8; 16],
    pub _flow_label: u32,
    pub _sgid_index: u8,
    pub hop_limit: u8,
    pub _traffic_class: [u8; 2],
    pub dlid: u16,
    pub sl: u8,
    pub _path_bits_and_rate: [u8; 2],
    pub is_global: u8,
    pub port_num: u8,
}

#[derive(Default)]
#[repr(C)]
pub struct QpAttr {
    pub qp_state: u32,
    pub _cur_state_to_mig_state: [u32; 3],
    pub qkey: u32,
    pub _rq_psn_to_cap: [u32; 9],
    pub _ah_attrs: [AhAttr; 2],
    pub pkey_index: u16,
    pub _alt_pkey_index_to_rnr_timer: [u8; 7],
    pub port_num: u8,
    pub _rest: [u8; 14],
}

#[derive(Default)]
#[repr(C)]
pub struct AsyncEvent {
    _element: Handle,
    pub event_type: u32,
}

macro_rules! calls {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Calls {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: Library,
        }

        fn load() -> Result<Calls, libloading::Error> {
            // SAFETY: this is the system's libibverbs, and each type is that of the call in `verbs.h`.
            unsafe {
                let library = Library::new("libibverbs.so.1")?;
                Ok(Calls {
                    $($name: *library.get(stringify!($name))?,)*
                    _library: library,
                })
            }
        }
    };
}

calls! {
    ibv_get_device_list(*mut c_int) -> *mut Handle;
    ibv_free_device_list(*mut Handle);
    ibv_get_device_name(Handle) -> *const c_char;
    ibv_open_device(Handle) -> *mut Context;
    ibv_close_device(*mut Context) -> c_int;
    ibv_get_async_event(*mut Context, *mut AsyncEvent) -> c_int;
    ibv_ack_async_event(*mut AsyncEvent);
    ibv_alloc_pd(*mut Context) -> Handle;
    ibv_dealloc_pd(Handle) -> c_int;
    ibv_reg_mr(Handle, *mut c_void, usize, c_int) -> *mut Mr;
    ibv_dereg_mr(*mut Mr) -> c_int;
    ibv_create_comp_channel(*mut Context) -> *mut CompChannel;
    ibv_destroy_comp_channel(*mut CompChannel) -> c_int;
    ibv_create_cq(*mut Context, c_int, Handle, *mut CompChannel, c_int) -> Handle;
    ibv_destroy_cq(Handle) -> c_int;
    ibv_get_cq_event(*mut CompChannel, *mut Handle, *mut Handle) -> c_int;
    ibv_ack_cq_events(Handle, c_uint);
    ibv_create_qp(Handle, *mut QpInitAttr) -> *mut Qp;
    ibv_modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
    ibv_destroy_qp(*mut Qp) -> c_int;
    ibv_create_ah(Handle, *mut AhAttr) -> Handle;
    ibv_destroy_ah(Handle) -> c_int;
    ibv_wc_status_str(u32) -> *const c_char;
}

/// The library stays loaded, since its providers cannot be unloaded.
pub fn calls() -> Result<&'static Calls, &'static libloading::Error> {
    static CALLS: OnceLock<Result<Calls, libloading::Error>> = OnceLock::new();
    CALLS.get_or_init(load).as_ref()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    #[ignore = "needs infiniband/verbs.h"]
    fn the_layouts_and_constants_are_those_of_the_header() {
        let mut facts: Vec<(String, usize)> = Vec::new();
        macro_rules! fields {
            ($ours:ident as $theirs:ident: $($field:ident $(as $path:literal)?),*) => {$(
                let path = [$($path,)? stringify!($field)][0];
                let theirs = format!("offsetof(struct {}, {path})", stringify!($theirs));
                facts.push((theirs, offset_of!($ours, $field)));
            )*};
        }
        macro_rules! whole {
            ($ours:ident as $theirs:ident: $($rest:tt)*) => {
                facts.push((format!("sizeof(struct {})", stringify!($theirs)), size_of::<$ours>()));
                fields!($ours as $theirs: $($rest)*);
            };
        }
        macro_rules! constants {
            ($($name:ident),*) => {$(
                facts.push((format!("IBV_{}", stringify!($name)), $name as usize));
            )*};
        }
        fields!(Context as ibv_context: poll_cq as "ops.poll_cq", req_notify_cq as "ops.req_notify_cq",
            post_send as "ops.post_send", post_recv as "ops.post_recv", async_fd);
        fields!(CompChannel as ibv_comp_channel: fd);
        fields!(Mr as ibv_mr: lkey);
        whole!(Sge as ibv_sge: addr, length, lkey);
        whole!(RecvWr as ibv_recv_wr: wr_id, next, sg_list, num_sge);
        whole!(SendWr as ibv_send_wr: wr_id, next, sg_list, num_sge, opcode, send_flags, ah as "wr.ud.ah",
            remote_qpn as "wr.ud.remote_qpn", remote_qkey as "wr.ud.remote_qkey");
        whole!(Wc as ibv_wc: wr_id, status, byte_len, slid);
        whole!(QpInitAttr as ibv_qp_init_attr: send_cq, recv_cq, max_send_wr as "cap.max_send_wr",
            max_recv_wr as "cap.max_recv_wr", max_send_sge as "cap.max_send_sge",
            max_recv_sge as "cap.max_recv_sge", qp_type);
        whole!(AhAttr as ibv_ah_attr: dgid as "grh.dgid", hop_limit as "grh.hop_limit", dlid, sl,
            is_global, port_num);
        whole!(QpAttr as ibv_qp_attr: qp_state, qkey, pkey_index, port_num);
        whole!(AsyncEvent as ibv_async_event: event_type);
        constants!(
            ACCESS_LOCAL_WRITE,
            QPT_UD,
            QPS_INIT,
            QPS_RTR,
            QPS_RTS,
            QP_STATE,
            QP_PKEY_INDEX
        );
        constants!(QP_PORT, QP_QKEY, QP_SQ_PSN, WR_SEND, SEND_SIGNALED);
        constants!(EVENT_CQ_ERR, EVENT_QP_FATAL, EVENT_DEVICE_FATAL);

        let mut source = "#include <stddef.h>\n#include <infiniband/verbs.h>\n".to_owned();
        for (theirs, ours) in facts {
            source += &format!("_Static_assert({theirs} == {ours}, \"{theirs}\");\n");
        }
        let mut compiler = Command::new("cc");
        compiler.args(["-fsyntax-only", "-x", "c", "-"]);
        let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
        let mut input = compiler.stdin.take().unwrap();
        input.write_all(source.as_bytes()).unwrap();
        drop(input);
        assert!(compiler.wait().unwrap().success());
        calls().unwrap();
    }
}
