//! DataFusion's asynchronous trait methods, at a fraction of their time to compile.
//!
//! `#[async_trait]` boxes a future under `where` clauses, where rustc cannot use its cache. It then
//! proves anew, for seconds a method, that `Expr` and all that is in it are `Send`.

/// Implements the named trait methods of `$owner` by calling its inherent `async fn`s of those names.
#[doc(hidden)]
#[macro_export]
macro_rules! async_methods {
    ($owner:ident: $($name:ident),+) => {
        $($crate::async_methods!(@$name $owner $name);)+
    };
    (@scan $owner:ident $name:ident) => {
        $crate::async_methods!(@forward $owner $name<'a, 'b, 'c>(
            state: &'a dyn ::datafusion::catalog::Session,
            projection: Option<&'b Vec<usize>>,
            filters: &'c [::datafusion::logical_expr::Expr],
            limit: Option<usize>
        ) -> $crate::Plan);
    };
    (@insert_into $owner:ident $name:ident) => {
        $crate::async_methods!(@forward $owner $name<'a>(
            state: &'a dyn ::datafusion::catalog::Session,
            input: $crate::Plan,
            operation: ::datafusion::logical_expr::dml::InsertOp
        ) -> $crate::Plan);
    };
    (@delete_from $owner:ident $name:ident) => {
        $crate::async_methods!(@forward $owner $name<'a>(
            state: &'a dyn ::datafusion::catalog::Session,
            filters: Vec<::datafusion::logical_expr::Expr>
        ) -> $crate::Plan);
    };
    (@update $owner:ident $name:ident) => {
        $crate::async_methods!(@forward $owner $name<'a>(
            state: &'a dyn ::datafusion::catalog::Session,
            assignments: Vec<(String, ::datafusion::logical_expr::Expr)>,
            filters: Vec<::datafusion::logical_expr::Expr>
        ) -> $crate::Plan);
    };
    (@create $owner:ident $name:ident) => {
        $crate::async_methods!(@forward $owner $name<'a, 'b>(
            state: &'a dyn ::datafusion::catalog::Session,
            command: &'b ::datafusion::logical_expr::CreateExternalTable
        ) -> ::std::sync::Arc<dyn ::datafusion::catalog::TableProvider>);
    };
    (@create_physical_plan $owner:ident $name:ident) => {
        $crate::async_methods!(@forward $owner $name<'a, 'b>(
            logical: &'a ::datafusion::logical_expr::LogicalPlan,
            session: &'b dyn ::datafusion::catalog::Session
        ) -> $crate::Plan);
    };
    (@write_all $owner:ident $name:ident) => {
        $crate::async_methods!(@forward $owner $name<'a>(
            rows: ::datafusion::execution::SendableRecordBatchStream,
            task: &'a ::std::sync::Arc<::datafusion::execution::TaskContext>
        ) -> u64);
    };
    (@forward $owner:ident $name:ident<$($life:lifetime),+>($($argument:ident: $type:ty),+) -> $value:ty) => {
        fn $name<'this, $($life,)+ 'future>(
            &'this self,
            $($argument: $type),+
        ) -> $crate::BoxFuture<'future, ::datafusion::common::Result<$value>>
        where
            'this: 'future,
            $($life: 'future,)+
        {
            // The last argument implies the bounds, so this needs no `where`.
            fn boxed<'future, $($life),+>(
                this: &'future $owner,
                $($argument: $type,)+
                _: [&'future ($(&$life (),)+); 0],
            ) -> $crate::BoxFuture<'future, ::datafusion::common::Result<$value>> {
                Box::pin(this.$name($($argument),+))
            }
            boxed(self, $($argument,)+ [])
        }
    };
}
