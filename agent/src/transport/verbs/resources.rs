//! Creating and destroying a UD queue pair, and all that it needs.

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::null_mut;

use mad_codec::umad::GSI_QKEY;

use super::abi::{self, AhAttr, Calls, CompChannel, Context, Handle, Mr, Qp, QpAttr, QpInitAttr};
use crate::transport::OpenError;

const SEE_THE_LOG: &str = "see the kernel's log, or use --fabric umad";

/// A pointer is null until its resource exists.
pub(super) struct Resources {
    pub calls: &'static Calls,
    pub context: *mut Context,
    pd: Handle,
    pub channel: *mut CompChannel,
    pub send_cq: Handle,
    pub recv_cq: Handle,
    pub qp: *mut Qp,
    mr: *mut Mr,
    handles: Vec<Handle>,
    /// The adapter reads and writes it, so it is only ever reached through this pointer.
    memory: *mut [u8],
}

/// The sizes of the queues, and of the buffers for both together.
pub(super) struct Sizes {
    pub sends: usize,
    pub receives: usize,
    pub bytes: usize,
}

fn failed(step: &'static str, source: io::Error, remedy: &'static str) -> OpenError {
    OpenError::Verbs {
        step,
        cause: source.to_string(),
        remedy,
    }
}

/// For a call that gives null and sets `errno`.
fn created<T>(
    pointer: *mut T,
    step: &'static str,
    remedy: &'static str,
) -> Result<*mut T, OpenError> {
    if pointer.is_null() {
        return Err(failed(step, io::Error::last_os_error(), remedy));
    }
    Ok(pointer)
}

impl Resources {
    /// The queue pair is ready to send, under QP1's Q_Key.
    pub fn open(
        device: &str,
        port: u8,
        pkey_index: u16,
        sizes: &Sizes,
    ) -> Result<Resources, OpenError> {
        let calls = abi::calls().map_err(|error| OpenError::Verbs {
            step: "load libibverbs",
            cause: std::error::Error::source(error)
                .unwrap_or(error)
                .to_string(),
            remedy: "install it, or use --fabric umad",
        })?;
        let mut own = Resources {
            calls,
            context: open_device(calls, device)?,
            pd: null_mut(),
            channel: null_mut(),
            send_cq: null_mut(),
            recv_cq: null_mut(),
            qp: null_mut(),
            mr: null_mut(),
            handles: Vec::new(),
            memory: Box::into_raw(vec![0; sizes.bytes].into_boxed_slice()),
        };
        own.create(sizes)?;
        own.start(port, pkey_index)?;
        // SAFETY: both exist now.
        for fd in unsafe { [(*own.channel).fd, (*own.context).async_fd] } {
            rustix::io::ioctl_fionbio(own.borrow(fd), true).map_err(io::Error::from)?;
        }
        Ok(own)
    }

    fn create(&mut self, sizes: &Sizes) -> Result<(), OpenError> {
        const LOCK_MORE: &str =
            "raise the limit on locked memory to 16 MB with `ulimit -l`, or lower --window";
        let calls = self.calls;
        // SAFETY: each call gets only what the calls before it created, and the memory outlives its region.
        unsafe {
            let pd = (calls.ibv_alloc_pd)(self.context);
            self.pd = created(pd, "allocate a protection domain", SEE_THE_LOG)?;
            let access = abi::ACCESS_LOCAL_WRITE;
            let mr = (calls.ibv_reg_mr)(self.pd, self.memory.cast(), sizes.bytes, access);
            self.mr = created(mr, "register the buffers", LOCK_MORE)?;
            let channel = (calls.ibv_create_comp_channel)(self.context);
            self.channel = created(channel, "create a completion channel", SEE_THE_LOG)?;
            let create_cq = |entries: usize, channel: *mut CompChannel| {
                let cq =
                    (calls.ibv_create_cq)(self.context, entries as c_int, null_mut(), channel, 0);
                created(cq, "create a completion queue", LOCK_MORE)
            };
            self.send_cq = create_cq(sizes.sends, null_mut())?;
            self.recv_cq = create_cq(sizes.receives, self.channel)?;
            let mut wanted = QpInitAttr {
                send_cq: self.send_cq,
                recv_cq: self.recv_cq,
                max_send_wr: sizes.sends as u32,
                max_recv_wr: sizes.receives as u32,
                max_send_sge: 1,
                max_recv_sge: 1,
                qp_type: abi::QPT_UD,
                ..QpInitAttr::default()
            };
            let qp = (calls.ibv_create_qp)(self.pd, &raw mut wanted);
            self.qp = created(qp, "create a queue pair", LOCK_MORE)?;
        }
        Ok(())
    }

    fn start(&mut self, port_num: u8, pkey_index: u16) -> Result<(), OpenError> {
        let steps = [
            (
                abi::QPS_INIT,
                abi::QP_PORT | abi::QP_PKEY_INDEX | abi::QP_QKEY,
            ),
            (abi::QPS_RTR, 0),
            (abi::QPS_RTS, abi::QP_SQ_PSN),
        ];
        for (qp_state, mask) in steps {
            let mut attributes = QpAttr {
                qp_state,
                qkey: GSI_QKEY,
                pkey_index,
                port_num,
                ..QpAttr::default()
            };
            // SAFETY: the queue pair exists, and the attributes are a whole `ibv_qp_attr`.
            let errno = unsafe {
                (self.calls.ibv_modify_qp)(self.qp, &raw mut attributes, mask | abi::QP_STATE)
            };
            let error = io::Error::from_raw_os_error(errno);
            match errno {
                0 => {}
                libc::EPERM => {
                    let remedy = "that needs CAP_NET_RAW, so run as root or give the service the \
                                  drop-in /usr/share/madsweep/verbs.conf";
                    return Err(failed("set the Q_Key of MADs", error, remedy));
                }
                _ => return Err(failed("start the queue pair", error, SEE_THE_LOG)),
            }
        }
        Ok(())
    }

    fn borrow(&self, fd: RawFd) -> BorrowedFd<'_> {
        // SAFETY: the library's descriptors stay open until `self` is dropped.
        unsafe { BorrowedFd::borrow_raw(fd) }
    }

    /// Is readable once an armed `recv_cq` has a completion.
    pub fn channel_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `open` created the channel.
        self.borrow(unsafe { (*self.channel).fd })
    }

    /// The start of the registered memory, and its key.
    pub fn memory(&self) -> (*mut u8, u32) {
        // SAFETY: `open` registered it.
        (self.memory.cast(), unsafe { (*self.mr).lkey })
    }

    /// The handle lasts as long as `self`, since a send that is under way may use it.
    pub fn address_handle(&mut self, mut address: AhAttr) -> io::Result<Handle> {
        // SAFETY: the domain exists, and the address is a whole `ibv_ah_attr`.
        let handle = unsafe { (self.calls.ibv_create_ah)(self.pd, &raw mut address) };
        if handle.is_null() {
            return Err(io::Error::last_os_error());
        }
        self.handles.push(handle);
        Ok(handle)
    }
}

fn open_device(calls: &Calls, name: &str) -> Result<*mut Context, OpenError> {
    const LOAD: &str =
        "load the module ib_uverbs, and install the adapter's provider of libibverbs";
    const ALLOW: &str = "give this user /dev/infiniband/uverbs*, and the service the drop-in \
                         /usr/share/madsweep/verbs.conf";
    let mut count = 0;
    // SAFETY: the list has `count` devices with names, and is freed after its last use.
    unsafe {
        let list = (calls.ibv_get_device_list)(&raw mut count);
        let list = created(list, "list the devices", LOAD)?;
        let devices = std::slice::from_raw_parts(list, count as usize);
        let is_named = |&&device: &&Handle| {
            CStr::from_ptr((calls.ibv_get_device_name)(device)).to_bytes() == name.as_bytes()
        };
        let context = match devices.iter().find(is_named) {
            Some(&device) => created((calls.ibv_open_device)(device), "open the device", ALLOW),
            None => Err(OpenError::Verbs {
                step: "find the device",
                cause: format!("libibverbs does not list {name}"),
                remedy: LOAD,
            }),
        };
        (calls.ibv_free_device_list)(list);
        context
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        let calls = self.calls;
        // SAFETY: each exists unless it is null, and is destroyed once, after all that uses it. Closing the
        // device ends whatever is left, so the adapter then no longer writes to the memory.
        unsafe {
            if !self.qp.is_null() {
                (calls.ibv_destroy_qp)(self.qp);
            }
            for &handle in &self.handles {
                (calls.ibv_destroy_ah)(handle);
            }
            for cq in [self.send_cq, self.recv_cq] {
                if !cq.is_null() {
                    (calls.ibv_destroy_cq)(cq);
                }
            }
            // Once the adapter is gone its queues cannot be destroyed, and so their channel stays open.
            if !self.channel.is_null() && (calls.ibv_destroy_comp_channel)(self.channel) != 0 {
                drop(OwnedFd::from_raw_fd((*self.channel).fd));
            }
            if !self.mr.is_null() {
                (calls.ibv_dereg_mr)(self.mr);
            }
            if !self.pd.is_null() {
                (calls.ibv_dealloc_pd)(self.pd);
            }
            (calls.ibv_close_device)(self.context);
            drop(Box::from_raw(self.memory));
        }
    }
}
